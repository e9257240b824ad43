"""The same PyTorch scripts on Lockstep's backend and on PyTorch's Gloo."""

import os
from functools import partial
from statistics import median

from all_reduce import print_times, times_in
from common import HAS_PYTORCH, Setup, figures_in, heading, median_ratio, row, torchrun

SIZES = [4**power for power in range(1, 13)]


def on_both(setup: Setup, ranks: int, *command: str | int) -> dict[str, list[str]]:
    run = partial(torchrun, ranks, *map(str, command))
    return setup.alternate({"lockstep": partial(run, "--lockstep"), "gloo": run})


def compare(setup: Setup) -> None:
    package = setup.build / "python"
    if not HAS_PYTORCH or not package.exists():
        print("(the PyTorch backend is left out; ./dev python builds it)")
        return
    os.environ["PYTHONPATH"] = str(package)
    outputs = on_both(setup, 2, "pytorch_all_reduce.py", *SIZES)
    times = {name: [times_in(run) for run in runs] for name, runs in outputs.items()}
    print_times("dist.all_reduce, world size 2", SIZES, times)

    heading("DDP, samples/s", "lockstep", "gloo", "ratio")
    for ranks in (2, 4):
        outputs = on_both(setup, ranks, "pytorch_training.py", str(setup.data), "256,128", 256, 3)
        ours, theirs = (
            figures_in("".join(runs), "samples_per_second") for runs in outputs.values()
        )
        row(
            f"{ranks} ranks",
            f"{median(ours):,.0f}",
            f"{median(theirs):,.0f}",
            f"{median_ratio(ours, theirs):.2f}",
        )
