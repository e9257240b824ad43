"""The memory that a sharded run needs to train, to save, and to resume."""

import tempfile
from statistics import median

from common import Setup, figures_in, heading, output_of, row


def peak_mib(setup: Setup, *flags: object) -> float:
    result = output_of(
        *(setup.build / "bin/trainer", "--world-size", 8, "--sync", "sharded", "--json"),
        *("--hidden", "3000,3000", "--optimizer", "adamw", *flags),
    )
    return figures_in(result, "peak_memory_mib")[0]


def one_round(setup: Setup) -> tuple[float, float, float]:
    with tempfile.TemporaryDirectory() as folder:
        return (
            peak_mib(setup, "--steps", 2),
            peak_mib(setup, "--steps", 2, "--out", folder),
            peak_mib(setup, "--steps", 4, "--out", folder, "--resume"),
        )


def measure(setup: Setup) -> None:
    heading("8 sharded ranks, 9 million weights, AdamW", "training", "saving", "resuming")
    rounds = [one_round(setup) for _ in range(setup.rounds)]
    row("MiB of the largest rank", *(f"{median(peaks):g}" for peaks in zip(*rounds, strict=True)))
