"""Four forked ranks each add a tensor of ones to itself, on a GPU if there is one.

python hello.py [--mistake]
"""

import multiprocessing
import socket
import sys
import time

import torch
import torch.distributed as dist

import lockstep.torch  # noqa: F401


def main(rank: int, size: int, port: int) -> None:
    # The mistake: rank 0 has finished while another is still starting, and PyTorch's store ends
    # with rank 0. It is harmless here, since no rank gets past the next line before all have come.
    if "--mistake" in sys.argv and rank == size - 1:
        time.sleep(1)
    dist.init_process_group("lockstep", f"tcp://127.0.0.1:{port}", rank=rank, world_size=size)
    gpus = torch.cuda.device_count()
    ones = torch.ones(2, 2, device=f"cuda:{rank % gpus}" if gpus else "cpu")
    sys.stdout.write(f"rank {rank} of {size} has {(ones + ones).tolist()}\n")


if __name__ == "__main__":
    with socket.create_server(("127.0.0.1", 0)) as server:
        free_port = server.getsockname()[1]
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=main, args=(rank, 4, free_port)) for rank in range(4)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
    sys.exit(any(process.exitcode for process in ranks))
