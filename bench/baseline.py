"""This build beside another one, to see whether a change has made anything slower."""

import json
import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

import all_reduce
from cluster import Cluster, is_possible
from common import SYNCS, Setup, heading, median_ratio, note, output_of, row, section, speeds_in
from training import SMALL

SIZES = [4, 64 << 10, 16 << 20]


@contextmanager
def busy_cores() -> Iterator[None]:
    """Runs another program on each core meanwhile."""
    with ExitStack() as stack:
        for _ in os.sched_getaffinity(0):
            loop = stack.enter_context(subprocess.Popen(["sh", "-c", "while :; do :; done"]))
            stack.callback(loop.kill)
        yield


def print_row(name: str, ours: list[float], theirs: list[float]) -> None:
    """The figures are speeds, one for each round."""
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    row(
        name,
        *(f"{median(ours):,.0f}", f"{median(theirs):,.0f}", f"{median_ratio(ours, theirs):.2f}"),
        f"{min(ratios):.2f} to {max(ratios):.2f}",
    )


def run_both(setup: Setup, run: Callable[[Path], str]) -> list[list[str]]:
    """Gives `run` each build's trainer in turn. Returns our outputs, and then the baseline's."""
    assert setup.baseline is not None
    sides = {"ours": partial(run, setup.trainer), "theirs": partial(run, setup.baseline)}
    return list(setup.alternate(sides).values())


def compare_training(
    setup: Setup, name: str, *flags: object, launch: Callable[..., str] = output_of
) -> None:
    ours, theirs = run_both(setup, lambda trainer: launch(trainer, *flags))
    if len({json.loads(output)["digest"] for output in ours + theirs}) > 1:
        name += " **(the digests differ)**"
    print_row(name, speeds_in(ours), speeds_in(theirs))


def print_all_reduce(how: str, both: list[list[str]]) -> None:
    for i, size in enumerate(SIZES):
        ours, theirs = ([1e6 / all_reduce.times_in(run)[i] for run in runs] for runs in both)
        print_row(f"All-reduce of {all_reduce.name_of(size)}, {how}", ours, theirs)


def compare_all_reduce(setup: Setup, backend: str) -> None:
    both = run_both(setup, lambda trainer: all_reduce.lockstep(trainer.parent, backend, SIZES))
    print_all_reduce(f"`{backend}`", both)


def compare_in_pytorch(setup: Setup) -> None:
    def run(trainer: Path, script: str, *arguments: object) -> str:
        return replace(setup, build=trainer.parents[1]).pytorch(2, script, *arguments, "--lockstep")

    assert setup.baseline is not None
    if not replace(setup, build=setup.baseline.parents[1]).has_backend_for_pytorch():
        return
    both = run_both(setup, lambda trainer: run(trainer, "pytorch_all_reduce.py", *SIZES))
    print_all_reduce("from PyTorch", both)
    ddp = run_both(setup, lambda trainer: run(trainer, "pytorch_training.py", *SMALL.peer(setup)))
    print_row("Perceptron, PyTorch DDP", *map(speeds_in, ddp))


def compare(setup: Setup) -> None:
    # A difference of a few percent needs more rounds than a comparison with a peer does.
    setup = replace(setup, rounds=2 * setup.rounds + 1)
    section("Beside the baseline")
    note(
        f"Each row has {setup.rounds} rounds. A speed is in samples or calls a second, so a ratio "
        "below 1 means that this build is slower. There are two ranks unless a row says otherwise."
    )
    heading("Work", "This build", "Baseline", "Median ratio", "Range of the ratios")
    longer, shorter = SMALL.flags(setup), replace(SMALL, epochs=3).flags(setup)
    for backend, flags in {"shm": longer, "gloo": shorter}.items():
        for sync in SYNCS:
            job = ("--world-size", 2, "--backend", backend, "--sync", sync)
            compare_training(setup, f"Perceptron, `{backend}`, `{sync}`", *job, *flags)
    compare_training(setup, "Perceptron, one rank", "--world-size", 1, *shorter)
    compare_training(setup, "Perceptron, four ranks", "--world-size", 4, *shorter)
    with busy_cores():
        compare_training(setup, "The same, on busy cores", "--world-size", 4, *shorter)

    short = ("--world-size", 2, "--device", "cpu", "--json", "--steps", 30)
    compare_training(setup, "CNN", *short, "--model", "cnn", "--data", setup.images)
    compare_training(setup, "GPT", *short, "--model", "gpt", "--data", setup.text)
    for backend in ("shm", "gloo"):
        compare_all_reduce(setup, backend)
    if setup.has_backend_for_pytorch():
        compare_in_pytorch(setup)

    if not is_possible():
        note("Several hosts are left out, since network namespaces need root.")
        return
    # On a slower link, the wait for the network would hide any change in the code.
    with Cluster(2, 10_000) as cluster:
        for sync in SYNCS:
            name = f"Perceptron, two hosts of two ranks, `{sync}`"
            launch = partial(cluster.output_of, 2)
            compare_training(setup, name, *shorter, "--sync", sync, launch=launch)
