"""The trainer's job in PyTorch DDP, as a baseline. ../training.py starts it under torchrun.

It is as fast as plain PyTorch gets on a CPU: all data as floats in memory, no DataLoader, the
fused optimiser, and no DDP wrapper when there is one rank.
"""

import gzip
import json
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


def train(data: Path, hidden: list[int], batch_size: int, epochs: int) -> list[float]:
    """Returns each epoch's samples per second."""
    labels = read_bytes(data / "train-labels-idx1-ubyte.gz", 8).long()
    images = read_bytes(data / "train-images-idx3-ubyte.gz", 16).view(len(labels), -1) / 255
    rank = torch.distributed.get_rank()
    ranks = torch.distributed.get_world_size()

    torch.manual_seed(0)
    network = make_network(images.shape[1], hidden, int(labels.max()) + 1)
    if ranks > 1:
        network = torch.nn.parallel.DistributedDataParallel(network, gradient_as_bucket_view=True)
    optimizer = torch.optim.SGD(network.parameters(), lr=0.05, momentum=0.9, fused=True)
    loss = torch.nn.CrossEntropyLoss()

    speeds = []
    for _ in range(epochs):
        began = time.monotonic()
        order = torch.randperm(len(labels))
        for first in range(0, len(labels), batch_size):
            share = order[first : first + batch_size].tensor_split(ranks)[rank]
            loss(network(torch.index_select(images, 0, share)), labels[share]).backward()
            optimizer.step()
            optimizer.zero_grad()
        speeds.append(len(labels) / (time.monotonic() - began))
    return speeds


def main() -> None:
    data, hidden, batch_size, epochs = sys.argv[1:]
    torch.distributed.init_process_group("gloo")
    speeds = train(Path(data), [int(w) for w in hidden.split(",")], int(batch_size), int(epochs))
    if torch.distributed.get_rank() == 0:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        print(
            json.dumps({"samples_per_second": statistics.median(speeds), "peak_memory_mib": peak})
        )
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
