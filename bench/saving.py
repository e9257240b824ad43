"""The memory that a sharded run needs to train, to save, and to resume."""

import tempfile

from common import Setup, figures_in, heading, output_of, row, section


def peak_mib(setup: Setup, *flags: object) -> float:
    result = output_of(
        *(setup.trainer, "--world-size", 8, "--sync", "sharded", "--json"),
        *("--hidden", "3000,3000", "--optimizer", "adamw", *flags),
    )
    return figures_in(result, "peak_memory_mib")[0]


def measure(setup: Setup) -> None:
    """One round is enough, since memory does not vary as time does."""
    section("Saving and resuming")
    with tempfile.TemporaryDirectory() as folder:
        peaks = (
            peak_mib(setup, "--steps", 2),
            peak_mib(setup, "--steps", 2, "--out", folder),
            peak_mib(setup, "--steps", 4, "--out", folder, "--resume"),
        )
    heading("8 sharded ranks, 9 million weights, AdamW", "Training", "`--out`", "`--resume`")
    row("MiB of the largest rank", *(f"{peak:g}" for peak in peaks))
