"""The CNN, the GPT and fine-tuning on two cores, beside PyTorch."""

from collections.abc import Callable
from functools import partial
from statistics import median

from common import (
    HAS_PYTORCH,
    Setup,
    figures_in,
    heading,
    median_ratio,
    note_absent,
    output_of,
    row,
    torchrun,
)

OURS = "Lockstep, two ranks"
CONTEXT = 64


def side_by_side(
    setup: Setup, title: str, flags: list[object], peer_arguments: list[object], tokens: int = 1
) -> None:
    trainer = (setup.build / "bin/trainer", "--world-size", 2, "--device", "cpu", "--json")
    sides: dict[str, Callable[[], str]] = {OURS: partial(output_of, *trainer, *flags)}
    if HAS_PYTORCH:
        script = "pytorch_models.py"
        sides["PyTorch, one process on two threads"] = partial(
            torchrun, 1, script, *peer_arguments, threads=2
        )
        sides["PyTorch DDP, two ranks"] = partial(torchrun, 2, script, *peer_arguments)
    else:
        note_absent("PyTorch")
    outputs = {name: "".join(runs) for name, runs in setup.alternate(sides).items()}

    speeds = {name: figures_in(output, "samples_per_second") for name, output in outputs.items()}
    has_text = tokens > 1
    unit = "tokens/s" if has_text else "samples/s"
    heading(title, unit, "ours / this", "MiB a rank", *["test loss"] * has_text)
    for name, output in outputs.items():
        row(
            name,
            f"{tokens * median(speeds[name]):,.0f}",
            f"{median_ratio(speeds[OURS], speeds[name]):.2f}",
            f"{median(figures_in(output, 'peak_memory_mib')):,.0f}",
            *([f"{median(figures_in(output, 'test_loss')):.3f}"] if has_text else []),
        )


def compare(setup: Setup) -> None:
    flags = ["--model", "cnn", "--data", setup.data, "--steps", 200]
    side_by_side(setup, "CNN, 200 steps", flags, ["cnn", setup.data, 200])
    flags = ["--model", "gpt", "--data", setup.text, "--total-steps", 150]
    side_by_side(setup, "GPT, 150 steps", flags, ["gpt", setup.text, 150], CONTEXT)


def compare_fine_tuning(setup: Setup) -> None:
    if setup.gpt2 is None:
        print("(fine-tuning is left out, since --gpt2 names no folder)")
        return
    flags = ["--init", setup.gpt2, "--data", setup.text, "--total-steps", 40]
    flags += ["--batch-size", 4, "--micro-batches", 2, "--context", CONTEXT]
    arguments = ["gpt", setup.text, 40, "--init", setup.gpt2, "--batch-size", 4]
    side_by_side(setup, "Fine-tuning, 40 steps of 4 x 64 tokens", flags, arguments, CONTEXT)
