"""Python runs this first if `lockstep-run --replace-gloo` or `lockstep-check` has put its folder on
PYTHONPATH.

It has their hooks imported right after `torch`. So a Python that needs no PyTorch stays quick to
start, and a script can still set its variables before PyTorch reads them.
"""

import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType


def import_of_lockstep(name: str) -> ModuleType:
    if importlib.util.find_spec("lockstep") is None:
        user = "lockstep-check" if "LOCKSTEP_CHECK" in os.environ else "--replace-gloo"
        sys.exit(f"{user} needs Lockstep's Python package in {sys.executable}")
    return importlib.import_module(f"lockstep.{name}")


class ImportLockstepAfterTorch:
    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name != "torch":
            return None
        place = sys.meta_path.index(self)
        del sys.meta_path[place]
        try:
            spec = importlib.util.find_spec(name)
        finally:
            sys.meta_path.insert(place, self)  # Libraries also look for torch without importing it.
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_import_lockstep(module: ModuleType) -> None:
            execute(module)
            if "LOCKSTEP_CHECK" in os.environ:
                import_of_lockstep("check._in_script").start()
            else:
                import_of_lockstep("torch")

        spec.loader.exec_module = execute_and_import_lockstep  # type: ignore[method-assign]
        return spec


def run_the_hidden_sitecustomize() -> None:
    """The user or the system may have a file of this name too."""
    others = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    spec = PathFinder.find_spec("sitecustomize", others)
    if spec is not None and spec.loader is not None:
        sys.modules[__name__] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[__name__])


if "LOCKSTEP_CHECK" in os.environ and importlib.util.find_spec("lockstep"):
    import_of_lockstep("check._start").start()
sys.meta_path.insert(0, ImportLockstepAfterTorch())
run_the_hidden_sitecustomize()
