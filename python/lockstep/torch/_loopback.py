"""PyTorch's store lets anybody in, and listens on every interface even if it is told 127.0.0.1.

Under lockstep-run all ranks are on one host, so there it is given a socket on loopback.
"""

import functools
import importlib
import os
import socket
from typing import Any

import torch.distributed as dist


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
