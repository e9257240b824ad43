"""The CNN, the GPT, the Llama and fine-tuning on two cores, beside PyTorch."""

from collections.abc import Callable, Sequence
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
    rounded,
    row,
    section,
)
from training import DDP, THREADS

OURS = "Lockstep"
STEPS = 80


def side_by_side(
    setup: Setup, title: str, work: str, flags: Sequence[object], peer_arguments: Sequence[object]
) -> None:
    """`title` is that of the section, and `peer_arguments` go to peers/pytorch_models.py."""
    trainer = (setup.trainer, "--world-size", 2, "--device", "cpu", "--json")
    sides: dict[str, Callable[[], str]] = {OURS: partial(output_of, *trainer, *flags)}
    if HAS_PYTORCH:
        script = "pytorch_models.py"
        sides[THREADS] = lambda: setup.pytorch(1, script, *peer_arguments, threads=2)
        sides[DDP] = lambda: setup.pytorch(2, script, *peer_arguments)
    else:
        note_absent("PyTorch")
    outputs = setup.alternate(sides)

    has_text = peer_arguments[0] != "cnn"
    # The trainer rounds its speeds, and may take only two sequences in a second.
    figure = "tokens_per_second" if has_text else "samples_per_second"
    speeds = {name: figures_in("".join(runs), figure) for name, runs in outputs.items()}
    unit = "Tokens a second" if has_text else "Samples a second"
    heading(f"{work}, {peer_arguments[2]} steps", unit, "MiB a rank", *["Test loss"] * has_text)
    for name, runs in outputs.items():
        output = "".join(runs)
        row(
            name,
            rounded(median(speeds[name])),
            rounded(median(figures_in(output, "peak_memory_mib"))),
            *([f"{median(figures_in(output, 'test_loss')):.2f}"] if has_text else []),
        )
    if HAS_PYTORCH:
        best = max((THREADS, DDP), key=lambda name: median(speeds[name]))
        setup.summarise(work, title, "2 ranks", best, median_ratio(speeds[OURS], speeds[best]))


def compare(setup: Setup) -> None:
    section(title := "The larger models")
    flags = ["--model", "cnn", "--data", setup.images, "--steps", STEPS]
    side_by_side(setup, title, "Training the CNN", flags, ["cnn", setup.images, STEPS])
    long_context = ["--width", 256, "--context", 1024, "--batch-size", 4]
    for work, model, steps, sizes in [
        ("Training the GPT", "gpt", STEPS, []),
        ("Training the GPT on 1,024 tokens", "gpt", 10, long_context),
        ("Training the Llama", "llama", STEPS, []),
    ]:
        flags = ["--model", model, "--data", setup.text, "--total-steps", steps, *sizes]
        side_by_side(setup, title, work, flags, [model, setup.text, steps, *sizes])


def compare_fine_tuning(setup: Setup) -> None:
    section(title := "Fine-tuning")
    both = ["--init", setup.pretrained, "--batch-size", 4, "--context", 64]
    flags = [*both, "--data", setup.text, "--total-steps", 20, "--micro-batches", 2]
    side_by_side(setup, title, "Fine-tuning", flags, ["gpt", setup.text, 20, *both])
