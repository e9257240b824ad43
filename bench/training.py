"""The trainer's perceptron on Fashion-MNIST, beside PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import median

from common import (
    HAS_PYTORCH,
    SYNCS,
    TRAINING_IMAGES,
    Setup,
    heading,
    median_ratio,
    note,
    note_absent,
    output_of,
    rounded,
    row,
    section,
    speeds_in,
)

SECTION = "Training"
DEFAULT = "Lockstep, `shm`, `master-worker` (the default)"
THREADS = "PyTorch, one process on two threads"
DDP = "PyTorch DDP"
DDP_ON_LOCKSTEP = "PyTorch DDP on Lockstep's backend"


@dataclass(frozen=True)
class Perceptron:
    hidden: str
    batch_size: int
    epochs: int  # The median one counts, which leaves out the cold first one.

    def flags(self, setup: Setup) -> tuple[object, ...]:
        return (
            *("--data", setup.images, "--device", "cpu", "--json", "--hidden", self.hidden),
            *("--batch-size", self.batch_size, "--epochs", self.epochs),
        )

    def peer(self, setup: Setup) -> tuple[object, ...]:
        """The arguments of peers/pytorch_training.py."""
        return setup.images, self.hidden, self.batch_size, self.epochs


SMALL = Perceptron("256,128", 256, epochs=5)
WIDE = Perceptron("1024,1024", 1024, epochs=3)


def time_all(setup: Setup, name: str, model: Perceptron, in_detail: bool) -> None:
    ours = partial(output_of, setup.trainer, "--world-size", 2, *model.flags(setup))
    on_shm = partial(ours, "--backend", "shm")
    sides: dict[str, Callable[[], str]] = {DEFAULT: on_shm}
    if in_detail:
        for sync in SYNCS[1:]:
            sides[f"Lockstep, `shm`, `{sync}`"] = partial(on_shm, "--sync", sync)
        sides["Lockstep, `shm`, `--sum-order any`"] = partial(on_shm, "--sum-order", "any")
        sides["Lockstep, `gloo`, `master-worker`"] = partial(ours, "--backend", "gloo")
        sides["Lockstep, one rank"] = partial(
            output_of, setup.trainer, "--world-size", 1, *model.flags(setup)
        )
    if HAS_PYTORCH:
        script, arguments = "pytorch_training.py", model.peer(setup)
        sides[THREADS] = lambda: setup.pytorch(1, script, *arguments, threads=2)
        sides[DDP] = lambda: setup.pytorch(2, script, *arguments)
        if in_detail and setup.has_backend_for_pytorch():
            sides[DDP_ON_LOCKSTEP] = lambda: setup.pytorch(2, script, *arguments, "--lockstep")
    speeds = {side: speeds_in(outputs) for side, outputs in setup.alternate(sides).items()}

    note(
        f"The {name} model is `--hidden {model.hidden} --batch-size {model.batch_size}`. Two ranks "
        f"train it for {model.epochs} epochs of {TRAINING_IMAGES:,} images."
    )
    heading("Program", "Samples a second", "As a multiple of the default")
    for side, runs in speeds.items():
        row(side, rounded(median(runs)), f"{median_ratio(runs, speeds[DEFAULT]):.2f}")
    if HAS_PYTORCH:
        best = max((THREADS, DDP), key=lambda side: median(speeds[side]))
        ratio = median_ratio(speeds[DEFAULT], speeds[best])
        setup.summarise(f"Training a {name} perceptron", SECTION, "2 ranks", best, ratio)
    if DDP_ON_LOCKSTEP in speeds:
        ratio = median_ratio(speeds[DDP_ON_LOCKSTEP], speeds[DDP])
        peer_name = "The same script on PyTorch's Gloo"
        setup.summarise("DDP on Lockstep's backend", SECTION, "2 ranks", peer_name, ratio)


def compare(setup: Setup) -> None:
    section(SECTION)
    if not HAS_PYTORCH:
        note_absent("PyTorch")
    time_all(setup, "small", SMALL, in_detail=True)
    time_all(setup, "wide", WIDE, in_detail=False)
