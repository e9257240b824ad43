"""The trainer's job in PyTorch DDP, as a baseline. It runs under torchrun:

    pytorch_training.py DATA HIDDEN BATCH_SIZE EPOCHS [--gpu] [--lockstep]

It is as fast as plain PyTorch gets: all data as floats on the device, no DataLoader, the fused
optimiser, and no DDP wrapper when there is one rank. The speed is that of the median epoch, which
leaves out the cold first one. With --gpu it uses GPUs if PyTorch finds any. With --lockstep
it runs on Lockstep's backend.
"""

import gzip
import importlib
import json
import os
import resource
import statistics
import sys
import time
from pathlib import Path

import torch


def read_bytes(path: Path, header_size: int) -> torch.Tensor:
    with gzip.open(path) as file:
        return torch.frombuffer(bytearray(file.read()), dtype=torch.uint8, offset=header_size)


def make_network(inputs: int, hidden: list[int], classes: int) -> torch.nn.Module:
    network = torch.nn.Sequential()
    for width in hidden:
        network.append(torch.nn.Linear(inputs, width)).append(torch.nn.ReLU())
        inputs = width
    return network.append(torch.nn.Linear(inputs, classes))


def choose_gpu() -> torch.device:
    """Ranks that must share a GPU get past NCCL's refusal in the same way as Lockstep's."""
    rank, gpus = int(os.environ["LOCAL_RANK"]), torch.cuda.device_count()
    if int(os.environ["WORLD_SIZE"]) > gpus:
        os.environ["NCCL_MNNVL_ENABLE"] = "0"
        if torch.cuda.nccl.version() >= (2, 30) and os.getenv("NCCL_MULTI_RANK_GPU_ENABLE") != "0":
            os.environ.update(NCCL_MULTI_RANK_GPU_ENABLE="1", NCCL_NVLS_ENABLE="0")
            os.environ.setdefault("NCCL_MAX_CTAS", "2")
        else:
            os.environ.update(NCCL_HOSTID=f"rank-{rank}", NCCL_NET="Socket")
    torch.cuda.set_device(rank % gpus)
    return torch.device("cuda", rank % gpus)


def train(
    data: Path, hidden: list[int], batch_size: int, epochs: int, device: torch.device
) -> list[float]:
    """Returns each epoch's samples per second."""
    labels = read_bytes(data / "train-labels-idx1-ubyte.gz", 8).long()
    images = read_bytes(data / "train-images-idx3-ubyte.gz", 16).view(len(labels), -1) / 255
    images, labels = images.to(device), labels.to(device)
    rank = torch.distributed.get_rank()
    ranks = torch.distributed.get_world_size()

    torch.manual_seed(0)
    network = make_network(images.shape[1], hidden, int(labels.max()) + 1).to(device)
    if ranks > 1:
        network = torch.nn.parallel.DistributedDataParallel(network, gradient_as_bucket_view=True)
    optimizer = torch.optim.SGD(network.parameters(), lr=0.05, momentum=0.9, fused=True)
    loss = torch.nn.CrossEntropyLoss()

    speeds = []
    for _ in range(epochs):
        began = time.monotonic()
        order = torch.randperm(len(labels), device=device)
        for first in range(0, len(labels), batch_size):
            share = order[first : first + batch_size].tensor_split(ranks)[rank]
            loss(network(torch.index_select(images, 0, share)), labels[share]).backward()
            optimizer.step()
            optimizer.zero_grad()
        if device.type == "cuda":
            torch.cuda.synchronize()
        speeds.append(len(labels) / (time.monotonic() - began))
    return speeds


def join_job(wants_gpu: bool, on_lockstep: bool = False) -> torch.device:
    on_gpu = wants_gpu and torch.cuda.is_available()
    device = choose_gpu() if on_gpu else torch.device("cpu")
    if on_lockstep:
        importlib.import_module("lockstep.torch")
    torch.distributed.init_process_group(
        "lockstep" if on_lockstep else "nccl" if on_gpu else "gloo"
    )
    return device


def leave_job(device: torch.device, figures: dict[str, float]) -> None:
    """Rank 0 prints its figures, under the trainer's names for them."""
    if torch.distributed.get_rank() == 0:
        about = {
            "peer": f"PyTorch {torch.__version__} on {device.type}",
            "peak_memory_mib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
        }
        print(json.dumps({**about, **figures}, separators=(",", ":")), flush=True)
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


def main() -> None:
    data, hidden, batch_size, epochs, *flags = sys.argv[1:]
    device = join_job("--gpu" in flags, "--lockstep" in flags)
    widths = [int(width) for width in hidden.split(",")]
    speeds = train(Path(data), widths, int(batch_size), int(epochs), device)
    leave_job(device, {"samples_per_second": statistics.median(speeds)})


if __name__ == "__main__":
    main()
