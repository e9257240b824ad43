"""Collectives on NumPy arrays, with failures that name their cause.

Import lockstep.torch for PyTorch, and lockstep.testing for tests on real ranks.
"""

from lockstep._core import ANY_RANK, Group, Pending, available_backends
from lockstep._core import version as __version__
from lockstep._error import Error
from lockstep._job import Job, run

__all__ = [
    "ANY_RANK",
    "Error",
    "Group",
    "Job",
    "Pending",
    "__version__",
    "available_backends",
    "run",
]
