"""`lockstep-run --replace-gloo`: a script that asks for Gloo gets Lockstep, under Gloo's name."""

import functools
import warnings
from typing import Any

from torch.distributed import distributed_c10d as c10d

from lockstep._job import Job
from lockstep.torch._process_group import ProcessGroup


def replace_gloo() -> None:
    # Every process group comes from this function, however the script has asked for it.
    make_group = c10d._new_process_group_helper

    @functools.wraps(make_group)
    def make_on_lockstep(
        size: int, rank: int, ranks: list[int], backend: str, *rest: Any, **named: Any
    ) -> Any:
        config = c10d.BackendConfig(backend)
        names = set(config.get_device_backend_map().values())
        can_join = Job.current() or not ranks or ranks == list(range(c10d.get_world_size()))
        if names != {"gloo"} or not can_join:
            if "gloo" in names:
                why = "it has a second backend" if can_join else "the first one must have all ranks"
                warnings.warn(f"--replace-gloo leaves a group on Gloo: {why}", stacklevel=2)
            return make_group(size, rank, ranks, backend, *rest, **named)
        group, store = make_group(size, rank, ranks, "lockstep", *rest, **named)
        if isinstance(group, ProcessGroup):  # Or else this rank is not a member.
            # For Python only. Given this name, DDP's C++ would take the group for Gloo's class.
            group.name = group._get_backend_name = lambda: "gloo"
            c10d._world.pg_map[group] = (backend, store)
            c10d._world.pg_backend_config[group] = str(config)
        return group, store

    c10d._new_process_group_helper = make_on_lockstep
