"""The trainer's CNN, GPT and Llama in PyTorch, with the same recipes. It runs under torchrun:

    pytorch_models.py {cnn,gpt,llama} DATA STEPS [FLAGS]

It is as fast as plain PyTorch gets: all data on the device, images with their channels last, fused
attention, the fused optimiser, and no DDP wrapper when there is one rank. With --init it fine-tunes
that model through transformers. The other flags are the trainer's, and so is DATA for text: a
text, or a .bin file of 16-bit token numbers.
"""

import argparse
import math
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import torch
from pytorch_training import join_job, leave_job, read_bytes
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, scaled_dot_product_attention

# These are not timed. The trainer leaves its own cold steps out by reporting the median epoch.
COLD_STEPS = 3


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


def attend(parts: Tensor, heads: int, turn: Callable[[Tensor], Tensor] = lambda x: x) -> Tensor:
    q, k, v = (part.unflatten(2, (heads, -1)).transpose(1, 2) for part in parts.chunk(3, 2))
    by_head = scaled_dot_product_attention(turn(q), turn(k), v, is_causal=True)
    return by_head.transpose(1, 2).flatten(2)


class GPT(nn.Module):
    def __init__(self, vocabulary: int, layers: int, heads: int, width: int, context: int) -> None:
        super().__init__()
        self.heads = heads
        self.tokens, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(context, width)
        self.norm = nn.LayerNorm(width)
        self.blocks = nn.ModuleList(
            nn.ModuleList(
                [
                    nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width)),
                    nn.Linear(width, width),
                    nn.Sequential(
                        nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU("tanh")
                    ),
                    nn.Linear(4 * width, width),
                ]
            )
            for _ in range(layers)
        )
        for weight in self.parameters():
            if weight.dim() == 2:
                nn.init.normal_(weight, std=0.02)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.tokens(tokens) + self.positions.weight
        for to_parts, from_heads, widen, narrow in self.blocks:
            x = x + from_heads(attend(to_parts(x), self.heads))
            x = x + narrow(widen(x))
        return nn.functional.linear(self.norm(x), self.tokens.weight)


class LlamaBlock(nn.Module):
    """The queries, keys and values come from one product, and so do the gate and what it gates."""

    def __init__(self, heads: int, width: int) -> None:
        super().__init__()
        self.heads = heads
        hidden = math.ceil(8 * width / 96) * 32
        self.to_parts = nn.Sequential(nn.RMSNorm(width, 1e-5), nn.Linear(width, 3 * width, False))
        self.from_heads = nn.Linear(width, width, False)
        self.widen = nn.Sequential(nn.RMSNorm(width, 1e-5), nn.Linear(width, 2 * hidden, False))
        self.narrow = nn.Linear(hidden, width, False)

    def forward(self, x: Tensor, turn: Callable[[Tensor], Tensor]) -> Tensor:
        x = x + self.from_heads(attend(self.to_parts(x), self.heads, turn))
        gate, gated = self.widen(x).chunk(2, -1)
        return x + self.narrow(nn.functional.silu(gate) * gated)


class Llama(nn.Module):
    def __init__(self, vocabulary: int, layers: int, heads: int, width: int, context: int) -> None:
        super().__init__()
        self.tokens, self.norm = nn.Embedding(vocabulary, width), nn.RMSNorm(width, 1e-5)
        self.blocks = nn.ModuleList(LlamaBlock(heads, width) for _ in range(layers))
        for weight in self.parameters():
            if weight.dim() == 2:
                nn.init.normal_(weight, std=0.02)
        pairs = width // heads // 2
        angles = torch.outer(torch.arange(context), 10000 ** (-torch.arange(pairs) / pairs))
        self.cosines = angles.cos().repeat(1, 2)
        self.sines = torch.cat([-angles.sin(), angles.sin()], 1)

    def turn(self, x: Tensor) -> Tensor:
        return x * self.cosines + x.roll(x.shape[-1] // 2, -1) * self.sines

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.tokens(tokens)
        for block in self.blocks:
            x = block(x, self.turn)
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


def read_tokens(path: Path) -> Tensor:
    if path.suffix == ".bin":
        return torch.frombuffer(bytearray(path.read_bytes()), dtype=torch.uint16).long()
    return torch.tensor([ord(one) for one in path.read_text()]).unique(return_inverse=True)[1]


def text_task(args: argparse.Namespace, device: torch.device) -> Task:
    if args.init:
        from transformers import AutoModelForCausalLM, AutoTokenizer

        tokens = torch.tensor(
            AutoTokenizer.from_pretrained(args.init).encode(args.data.read_text())
        )
        model = AutoModelForCausalLM.from_pretrained(args.init, dtype=torch.float32)
        network = Pretrained(model).to(device)
    else:
        tokens = read_tokens(args.data)
        shape = args.layers, args.heads, args.width, args.context
        with device:
            network = (GPT if args.model == "gpt" else Llama)(int(tokens.max()) + 1, *shape)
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
    windows, test = (
        train.unfold(0, args.context + 1, 1),
        test.unfold(0, args.context + 1, args.context),
    )
    return Task(
        network, windows[:, :-1], windows[:, 1:], args.batch_size, optimizer, rate_at, True, test
    )


def loss_of(network: nn.Module, inputs: Tensor, targets: Tensor) -> Tensor:
    return cross_entropy(network(inputs).flatten(0, -2), targets.flatten())


def train(task: Task, steps: int, in_bfloat16: bool) -> float:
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
        with torch.autocast(share.device.type, torch.bfloat16) if in_bfloat16 else nullcontext():
            loss = loss_of(network, task.inputs[share], task.targets[share])
        loss.backward()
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
    parser.add_argument("model", choices=["cnn", "gpt", "llama"])
    parser.add_argument("data", type=Path)
    parser.add_argument("steps", type=int)
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--bfloat16", action="store_true", help="train under autocast")
    parser.add_argument("--init")
    sizes = {"layers": 4, "heads": 4, "width": 128, "context": 64, "batch-size": 12}
    for flag, default in sizes.items():
        parser.add_argument(f"--{flag}", type=int, default=default, help="for text")
    args = parser.parse_args()
    device = join_job(args.gpu)
    # By default cuDNN rounds a convolution's inputs to TF32, which has 10 of float32's 23 bits.
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.benchmark = True  # It finds its fastest convolutions in the cold steps.
    torch.manual_seed(0)
    task = (image_task if args.model == "cnn" else text_task)(args, device)
    speed = train(task, args.steps, args.bfloat16)
    figures = {"samples_per_second": speed}
    if task.test is not None and torch.distributed.get_rank() == 0:
        figures["tokens_per_second"] = speed * args.context
        figures["test_loss"] = test_loss(task.network, task.test)
    leave_job(device, figures)


if __name__ == "__main__":
    main()
