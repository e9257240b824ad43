"""Every `import torch` calls this by an entry point, so it is small and outside the package."""

import importlib
import os


def import_if_wanted() -> None:
    """Under lockstep-run, the import keeps PyTorch's store on loopback.

    PyTorch's own search for a backend comes too late for that, since the store is open by then.
    """
    if "LOCKSTEP_MASTER_PORT" in os.environ or os.getenv("LOCKSTEP_REPLACE_GLOO") == "1":
        importlib.import_module("lockstep.torch")
    if "LOCKSTEP_CHECK" in os.environ:  # For a Python that ignores or replaces PYTHONPATH.
        importlib.import_module("lockstep.check._in_script").start()
