"""Every `import torch` calls this by an entry point, so it is small and outside the package."""

import importlib
import os


def under_lockstep_run() -> None:
    """PyTorch looks a backend up only after it has opened its store, on every interface.

    This also serves --replace-gloo in a Python whose PYTHONPATH has been replaced on the way.
    """
    if "LOCKSTEP_MASTER_PORT" in os.environ:
        importlib.import_module("lockstep.torch")
