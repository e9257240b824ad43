"""Times torch.distributed.all_reduce. It runs under torchrun:

pytorch_all_reduce.py BYTES... [--lockstep]
"""

import json
import statistics
import sys
import time

import torch
from pytorch_training import join_job


def microseconds(size: int) -> float:
    """The median of seven batches of calls, each as long as its slowest rank took."""
    tensor = torch.zeros(size // 4)
    calls = max(4, min(100, (32 << 20) // size))
    batches = []
    for _ in range(8):
        torch.distributed.barrier()
        began = time.perf_counter()
        for _ in range(calls):
            torch.distributed.all_reduce(tensor)
        batches.append((time.perf_counter() - began) * 1e6 / calls)
    slowest = torch.tensor(batches[1:])
    torch.distributed.all_reduce(slowest, torch.distributed.ReduceOp.MAX)
    return float(statistics.median(slowest.tolist()))


def main() -> None:
    join_job(wants_gpu=False, on_lockstep="--lockstep" in sys.argv)
    for size in filter(str.isdigit, sys.argv[1:]):
        figure = microseconds(int(size))
        if torch.distributed.get_rank() == 0:
            print(json.dumps({"microseconds": figure}), flush=True)
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
