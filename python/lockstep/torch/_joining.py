"""From PyTorch's request for a process group to a Lockstep job, and a group of it."""

import functools
import importlib
import os
import socket
import sys
from typing import Any

import torch.distributed as dist

from lockstep import _core
from lockstep._error import Error
from lockstep._job import Job
from lockstep.torch._process_group import ProcessGroup
from lockstep.torch._threads import watch_threads


def _open_store(port: int) -> dist.TCPStore | None:
    try:
        listener = socket.create_server(("127.0.0.1", port), backlog=socket.SOMAXCONN)
    except OSError:
        return None  # An earlier group's store is still there, or PyTorch will say what is wrong.
    return dist.TCPStore(
        "127.0.0.1",
        port,
        is_master=True,
        wait_for_workers=False,
        multi_tenant=True,
        master_listen_fd=listener.detach(),
    )


def keep_store_on_loopback() -> None:
    """PyTorch's store lets anybody in, and listens on every interface even if told 127.0.0.1.

    Under lockstep-run all ranks are on one host, so there it is given a socket on loopback.
    """
    if "LOCKSTEP_MASTER_PORT" not in os.environ:
        return
    # PyTorch has no setting for this. Both env:// and tcp:// get their store from this function.
    rendezvous: Any = importlib.import_module("torch.distributed.rendezvous")
    create_store = rendezvous._create_c10d_store

    @functools.wraps(create_store)
    def create_on_loopback(hostname: str, port: int, rank: int, *rest: Any, **named: Any) -> Any:
        # While this one lives, PyTorch shares its server and does not start another.
        _ours = _open_store(port) if rank == 0 and hostname in ("127.0.0.1", "localhost") else None
        return create_store(hostname, port, rank, *rest, **named)

    rendezvous._create_c10d_store = create_on_loopback


class _InPyTorchsStore:
    """Where ranks meet, however they were started."""

    def __init__(self, store: dist.Store, rank: int, world_size: int) -> None:
        self.store, self.rank, self.world_size = store, rank, world_size
        while isinstance(store, dist.PrefixStore):
            store = store.underlying_store
        if world_size == 1 or os.getenv("LOCAL_WORLD_SIZE") == str(world_size):
            self.address = "127.0.0.1"
        elif isinstance(store, dist.TCPStore) and not dist.is_torchelastic_launched():
            self.address = store.host
        else:
            self.address = os.getenv("MASTER_ADDR") or "127.0.0.1"

    def publish(self, location: str) -> None:
        self.store.set("lockstep", location)

    def look_up(self) -> str:
        return bytes(self.store.get("lockstep")).decode()


# torchrun's store outlives a process group, so that ranks can make another. Ours does so too.
_launched_store: list[dist.Store] = []


def _join(request: Any) -> Job:
    place = (str(request.group_rank), str(request.group_size))
    timeout = request.timeout.total_seconds()
    # lockstep-run holds the job itself, and can then say how a rank died.
    if place == (os.getenv("LOCKSTEP_RANK"), os.getenv("LOCKSTEP_WORLD_SIZE")):
        _launched_store[:] = [request.store]
        try:
            return Job(timeout=timeout)
        except Error as error:
            # A rank may be a shell that runs one script after another. The first took that job.
            if "has already started" not in str(error):
                raise
    meeting = _InPyTorchsStore(request.store, request.group_rank, request.group_size)
    return Job(timeout=timeout, _meeting=meeting)


def _refuse_a_second_backend() -> None:
    """PyTorch would drop it without a word, and does not tell a backend about the others."""
    config = sys._getframe(2).f_locals.get("backend_config")
    if config and set(config.get_device_backend_map().values()) != {"lockstep"}:
        raise Error(
            f'Lockstep cannot share a process group with another backend, as in "{config}". Pass '
            '"lockstep", which takes tensors on the CPU and on the GPU, or make two groups'
        )


def make_process_group(request: Any, _options: object) -> ProcessGroup:
    _refuse_a_second_backend()
    ranks = list(request.global_ranks_in_group) or list(range(request.group_size))
    world_size = dist.get_world_size() if dist.is_initialized() else request.group_size
    job = Job.current()
    if job is None and ranks != list(range(world_size)):
        raise Error('the first group of the backend "lockstep" must have all ranks, in order')
    owns_job = job is None
    job = job or _join(request)
    if job.world.size != world_size or ranks[request.group_rank] != job.world.rank:
        raise Error(
            f"PyTorch calls this process rank {ranks[request.group_rank]} of {world_size}, but it "
            f"is in a Lockstep job already, as rank {job.world.rank} of {job.world.size}"
        )
    if not job._after_leaving:
        _core.advise_in_pytorchs_words(job.world)
        watch_threads(job)
    return ProcessGroup(job, ranks, request.store, request.timeout, owns_job)
