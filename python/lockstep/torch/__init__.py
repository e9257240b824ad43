"""The backend "lockstep" for torch.distributed, and GradientSync."""

import contextlib
import inspect
import os

import torch

from lockstep import _error
from lockstep.torch._call import Call, Message
from lockstep.torch._gradient_sync import GradientSync
from lockstep.torch._joining import keep_store_on_loopback, make_process_group
from lockstep.torch._process_group import ProcessGroup
from lockstep.torch._replace_gloo import replace_gloo

__all__ = ["GradientSync"]


def _register() -> None:
    """PyTorch 2.14 finds this by an entry point. With an older one, a script must import us."""
    torch.distributed.Backend.register_backend(
        "lockstep", make_process_group, extended_api=True, devices=["cpu", "cuda"]
    )


def _hide_from_compiler(*classes: type) -> None:
    """torch.compile takes a backend's methods for C++, and fails if it traces them.

    `torch.compiler.disable` would slow every call, and import the compiler for every script.
    """
    frames = torch._C._dynamo.eval_frame
    if hasattr(frames, "set_code_exec_strategy"):  # From PyTorch 2.7.
        skip_all = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
        for each in classes:
            for _, method in inspect.getmembers_static(each, inspect.isfunction):
                frames.set_code_exec_strategy(method.__code__, skip_all)


_hide_from_compiler(ProcessGroup, Call, Message)
_error.libraries.extend([torch.__path__[0] + "/", contextlib.__file__])
keep_store_on_loopback()
_register()
if os.getenv("LOCKSTEP_REPLACE_GLOO") == "1":
    replace_gloo()
