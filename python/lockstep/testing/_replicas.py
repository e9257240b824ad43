import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from lockstep._core import Group
from lockstep._error import Error
from lockstep._job import Job


def _hash(value: Any) -> int:
    if hasattr(value, "detach"):
        from lockstep.torch._call import bytes_of

        about = (value.dtype, tuple(value.shape))
        value = bytes_of(value)
    else:
        value = np.ascontiguousarray(value)
        about = (value.dtype, value.shape)
    return int.from_bytes(hashlib.sha256(repr(about).encode() + value.tobytes()).digest()[:7])


def assert_replicas_agree(model: Any, group: Any = None) -> None:
    """A collective. Raises AssertionError on every rank if any parameter differs by a bit.

    `model` is a torch module, or a dictionary of arrays or tensors, such as a `state_dict`. `group`
    is a Group or a process group of Lockstep's, and by default all ranks.
    """
    __tracebackhide__ = True
    job = Job.current()
    group = getattr(group, "members", group) or (job and job.world)
    if not isinstance(group, Group):
        raise Error("assert_replicas_agree needs a Lockstep job, or a group of one")
    named = dict(model if isinstance(model, Mapping) else model.named_parameters())
    hashes = np.empty((group.size, len(named)), np.int64)
    group.all_gather(np.array([_hash(value) for value in named.values()], np.int64), hashes)
    differing = [i for i in range(len(named)) if len(set(hashes[:, i])) > 1]
    if not differing:
        return
    camps: dict[int, list[int]] = {}
    for rank, found in enumerate(hashes[:, differing[0]]):
        camps.setdefault(found, []).append(rank)
    raise AssertionError(
        f'the replicas differ in {len(differing)} of {len(named)} parameters, and "'
        f'{list(named)[differing[0]]}" is the first. The ranks that agree on it are '
        + " and ".join(map(str, camps.values()))
    )
