"""The trainer's CNN and GPT in PyTorch, with the same recipes. It runs under torchrun:

    pytorch_models.py {cnn,gpt} DATA STEPS [--gpu] [--init FOLDER]

It is as fast as plain PyTorch gets: all data on the device, images with their channels last, fused
attention, the fused optimiser, and no DDP wrapper when there is one rank. With --init it fine-tunes
that GPT-2 through transformers, on batches of 4 x 64 tokens.
"""

import argparse
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from pytorch_training import join_job, leave_job, read_bytes
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, scaled_dot_product_attention

WIDTH, HEADS, LAYERS, CONTEXT = 128, 4, 4, 64
COLD_STEPS = 3  # They are not timed, which favours PyTorch.


@dataclass
class Task:
    network: nn.Module
    inputs: Tensor
    targets: Tensor
    batch_size: int
    optimizer: torch.optim.Optimizer
    rate_at: Callable[[int], float]
    clips: bool = False
    test: Tensor | None = None  # Windows of tokens.


def attend(parts: Tensor) -> Tensor:
    heads = (part.unflatten(2, (HEADS, -1)).transpose(1, 2) for part in parts.split(WIDTH, 2))
    return scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2).flatten(2)


class GPT(nn.Module):
    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocabulary, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        self.norm = nn.LayerNorm(WIDTH)
        self.blocks = nn.ModuleList(
            nn.ModuleList(
                [
                    nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH)),
                    nn.Linear(WIDTH, WIDTH),
                    nn.Sequential(
                        nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU("tanh")
                    ),
                    nn.Linear(4 * WIDTH, WIDTH),
                ]
            )
            for _ in range(LAYERS)
        )
        for weight in self.parameters():
            if weight.dim() == 2:
                nn.init.normal_(weight, std=0.02)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.tokens(tokens) + self.positions.weight
        for to_parts, from_heads, widen, narrow in self.blocks:
            x = x + from_heads(attend(to_parts(x)))
            x = x + narrow(widen(x))
        return nn.functional.linear(self.norm(x), self.tokens.weight)


class Pretrained(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: Tensor) -> Tensor:
        return self.model(tokens, use_cache=False).logits


def cosine(step: int, steps: int) -> float:
    return (1 + math.cos(math.pi * step / steps)) / 2


def image_task(args: argparse.Namespace, device: torch.device) -> Task:
    labels = read_bytes(args.data / "train-labels-idx1-ubyte.gz", 8).long().to(device)
    pixels = read_bytes(args.data / "train-images-idx3-ubyte.gz", 16).to(device) / 255
    network = nn.Sequential(
        *(nn.Conv2d(1, 32, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(32, 64, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(3136, 128), nn.ReLU(), nn.Dropout(0.25), nn.Linear(128, 10)),
    ).to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    steps = 8 * math.ceil(len(labels) / 128)
    images = pixels.view(-1, 28, 28, 1).permute(0, 3, 1, 2)
    return Task(network, images, labels, 128, optimizer, lambda step: 0.003 * cosine(step, steps))


def text_task(args: argparse.Namespace, device: torch.device) -> Task:
    text = args.data.read_text()
    if args.init:
        from transformers import AutoTokenizer, GPT2LMHeadModel

        tokens = torch.tensor(AutoTokenizer.from_pretrained(args.init).encode(text))
        network = Pretrained(GPT2LMHeadModel.from_pretrained(args.init)).to(device)
    else:
        characters, tokens = torch.tensor([ord(one) for one in text]).unique(return_inverse=True)
        network = GPT(len(characters)).to(device)
    groups = [
        {"params": [p for p in network.parameters() if p.dim() == axes], "weight_decay": decay}
        for axes, decay in [(1, 0), (2, 0.1)]
    ]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)
    peak, warmup = 1e-4 if args.init else 1e-3, min(100, args.steps // 20)

    def rate_at(step: int) -> float:
        if step < warmup:
            return peak * (step + 1) / warmup
        return peak * (0.1 + 0.9 * cosine(step - warmup, args.steps - warmup))

    train, test = tokens.to(device).tensor_split([len(tokens) * 9 // 10])
    windows, test = train.unfold(0, CONTEXT + 1, 1), test.unfold(0, CONTEXT + 1, CONTEXT)
    batch_size = 4 if args.init else 12
    return Task(
        network, windows[:, :-1], windows[:, 1:], batch_size, optimizer, rate_at, True, test
    )


def loss_of(network: nn.Module, inputs: Tensor, targets: Tensor) -> Tensor:
    return cross_entropy(network(inputs).flatten(0, -2), targets.flatten())


def train(task: Task, steps: int) -> float:
    """Returns the samples per second."""
    rank, ranks = torch.distributed.get_rank(), torch.distributed.get_world_size()
    network = task.network.train()
    if ranks > 1:
        network = nn.parallel.DistributedDataParallel(network, gradient_as_bucket_view=True)
    batches = torch.randint(len(task.inputs), (steps, task.batch_size), device=task.inputs.device)

    def now() -> float:
        if task.inputs.is_cuda:
            torch.cuda.synchronize()
        return time.monotonic()

    for step, batch in enumerate(batches):
        if step == COLD_STEPS:
            began = now()
        share = batch.tensor_split(ranks)[rank]
        loss_of(network, task.inputs[share], task.targets[share]).backward()
        if task.clips:
            nn.utils.clip_grad_norm_(network.parameters(), 1, foreach=True)
        for group in task.optimizer.param_groups:
            group["lr"] = task.rate_at(step)
        task.optimizer.step()
        task.optimizer.zero_grad()
    return (steps - COLD_STEPS) * task.batch_size / (now() - began)


def test_loss(network: nn.Module, windows: Tensor) -> float:
    network.eval()
    with torch.no_grad():
        parts = windows.split(4)
        total = sum(len(part) * loss_of(network, part[:, :-1], part[:, 1:]) for part in parts)
    return float(total / len(windows))


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("model", choices=["cnn", "gpt"])
    parser.add_argument("data", type=Path)
    parser.add_argument("steps", type=int)
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--init")
    args = parser.parse_args()
    device = join_job(args.gpu)
    torch.manual_seed(0)
    task = (image_task if args.model == "cnn" else text_task)(args, device)
    figures = {"samples_per_second": train(task, args.steps)}
    if task.test is not None and torch.distributed.get_rank() == 0:
        figures["test_loss"] = test_loss(task.network, task.test)
    leave_job(device, figures)


if __name__ == "__main__":
    main()
