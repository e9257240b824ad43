"""The ways to divide a Llama among ranks: their speed beside PyTorch's, and their memory."""

import json
import sys
from collections.abc import Callable, Iterable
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

TITLE = "Dividing a model"
STEPS = 30
SMALL = "--width 256 --layers 4 --heads 4 --context 128 --batch-size 16 --micro-batches 8"
LARGE = "--width 768 --layers 14 --heads 12 --slices 4 --batch-size 4 --micro-batches 4"

PLAIN = "Data parallel"
# The trainer's flags, in which {} is the number of ranks, then the argument of
# peers/pytorch_layouts.py, and then the name of what that runs.
LAYOUTS = {
    PLAIN: ("", "ddp", "PyTorch DDP"),
    "Fully sharded": ("--sync fully-sharded", "fsdp", "PyTorch FSDP2"),
    "Tensor parallel": ("--tensor-parallel {}", "tensor", "PyTorch DTensor"),
    "Pipeline": ("--pipeline-parallel {}", "pipeline", "PyTorch Schedule1F1B"),
}


def train(setup: Setup, layout: str, ranks: int, *flags: object) -> str:
    trainer = (setup.trainer, "--model", "llama", "--world-size", ranks, "--device", "cpu")
    return output_of(*trainer, "--json", *LAYOUTS[layout][0].format(ranks).split(), *flags)


def require_one_digest(outputs: Iterable[tuple[str, str]]) -> None:
    """Takes pairs of a layout's name and what the trainer printed."""
    digests = sorted({(json.loads(output)["digest"], name) for name, output in outputs})
    if digests[0][0] != digests[-1][0]:
        sys.exit(f"the digests differ: {', '.join(f'{name} {x}' for x, name in digests)}")


def compare_speed(setup: Setup) -> None:
    flags = ["--data", setup.text, "--total-steps", STEPS, *SMALL.split()]
    sides: dict[str, Callable[[], str]] = {}
    for name, (_, argument, peer) in LAYOUTS.items():
        sides[name] = partial(train, setup, name, 2, *flags)
        if HAS_PYTORCH:
            sides[peer] = partial(setup.pytorch, 2, "pytorch_layouts.py", argument, *flags)
    if not HAS_PYTORCH:
        note_absent("PyTorch")
    outputs = setup.alternate(sides)
    require_one_digest((name, output) for name in LAYOUTS for output in outputs[name])

    speeds = {key: figures_in("".join(runs), "tokens_per_second") for key, runs in outputs.items()}
    peer_columns = ["Peer", "Its tokens a second", "Its last loss", "× peer (target: 1.25 or more)"]
    heading(
        *(f"A Llama of 3 million weights, 2 ranks, {STEPS} steps", "Tokens a second"),
        *("× data parallel (target: 0.75 or more)", *peer_columns * HAS_PYTORCH),
    )
    for name, (_, _, peer) in LAYOUTS.items():
        ours = speeds[name]
        cells = [name, rounded(median(ours)), f"{median_ratio(ours, speeds[PLAIN]):.2f}"]
        if HAS_PYTORCH:
            ratio = median_ratio(ours, speeds[peer])
            loss = median(figures_in("".join(outputs[peer]), "last_loss"))
            cells += [peer, rounded(median(speeds[peer])), f"{loss:.3f}", f"{ratio:.2f}"]
            if name != PLAIN:
                setup.summarise(f"{name} Llama", TITLE, "2 ranks", peer, ratio)
        row(*cells)


def measure_memory(setup: Setup) -> None:
    """One round is enough, since memory does not vary as time does."""
    text = setup.scratch / "short.txt"  # The trainer scores a tenth of it, so it is short.
    text.write_text(setup.text.read_text()[:3000])
    flags = ["--data", text, "--total-steps", 2, *LARGE.split()]
    outputs = {"One process": train(setup, PLAIN, 1, *flags)}
    for name in LAYOUTS:
        if name != PLAIN:
            outputs[f"{name}, 4 ranks"] = train(setup, name, 4, *flags)
    require_one_digest(outputs.items())

    peaks = figures_in("".join(outputs.values()), "peak_memory_mib")
    columns = "MiB of the largest rank", "× one process (target: 0.5 or less)"
    heading("A Llama of 99 million weights, AdamW", *columns)
    for name, peak in zip(outputs, peaks, strict=True):
        row(name, f"{peak:,.0f}", f"{peak / peaks[0]:.2f}")


def compare(setup: Setup) -> None:
    section(TITLE)
    compare_speed(setup)
    measure_memory(setup)
