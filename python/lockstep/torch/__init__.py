"""Importing this lets a script call `torch.distributed.init_process_group("lockstep")`."""

import contextlib

import torch

from lockstep import _error
from lockstep.torch._gradient_sync import GradientSync
from lockstep.torch._joining import keep_store_on_loopback, make_process_group

__all__ = ["GradientSync"]

_error.libraries.extend([torch.__path__[0] + "/", contextlib.__file__])
keep_store_on_loopback()
torch.distributed.Backend.register_backend(
    "lockstep", make_process_group, extended_api=True, devices=["cpu", "cuda"]
)
