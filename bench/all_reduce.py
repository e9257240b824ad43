"""All-reduce by size: shm beside Open MPI, and gloo beside bare Gloo."""

import os
import shutil
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import geometric_mean, median

from common import Setup, figures_in, heading, median_ratio, note_absent, output_of, row

SIZES = [4**power for power in range(1, 14)]


def times_in(output: str) -> list[float]:
    return figures_in(output, "microseconds")


def lockstep(setup: Setup, ranks: int, backend: str) -> list[float]:
    return times_in(
        output_of(
            *(setup.build / "bin/lockstep-bench", "--world-size", ranks, "--backend", backend),
            *("--ops", "all_reduce", "--bytes", ",".join(map(str, SIZES)), "--json"),
        )
    )


def open_mpi(setup: Setup, ranks: int) -> list[float]:
    flags = ["--oversubscribe", "--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo"]
    if ranks > len(os.sched_getaffinity(0)):
        flags += ["--mca", "mpi_yield_when_idle", "1"]
    if os.geteuid() == 0:
        flags.append("--allow-run-as-root")
    program = setup.build / "bench/mpi_all_reduce"
    return times_in(output_of("mpirun", "-n", ranks, *flags, program, *SIZES))


def bare_gloo(setup: Setup, ranks: int) -> list[float]:
    program = setup.build / "bench/gloo_all_reduce"
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(ranks) as pool:
        outputs = pool.map(
            lambda rank: output_of(program, folder, rank, ranks, *SIZES), range(ranks)
        )
        return times_in("".join(outputs))


def has_open_mpi(setup: Setup) -> bool:
    return (
        (setup.build / "bench/mpi_all_reduce").exists()
        and shutil.which("mpirun") is not None
        and "Open" in output_of("mpirun", "--version")
    )


def compare_one(
    setup: Setup, ranks: int, backend: str, peers: dict[str, Callable[[Setup, int], list[float]]]
) -> None:
    sides = {name: partial(peer, setup, ranks) for name, peer in peers.items()}
    times = setup.alternate({backend: partial(lockstep, setup, ranks, backend), **sides})

    print_times(f"all-reduce, world size {ranks}", SIZES, times)


def print_times(title: str, sizes: list[int], times: dict[str, list[list[float]]]) -> None:
    """`times` has each round's time for each size, of Lockstep first and then of its peers."""
    ours, *peers = times
    heading(f"{title}, microseconds", *times, *["ratio"] * len(peers))
    ratios = []
    for index, size in enumerate(sizes):
        runs = {name: [run[index] for run in rounds] for name, rounds in times.items()}
        here = [median_ratio(runs[peer], runs[ours]) for peer in peers]
        cells = [median(column) for column in runs.values()] + here
        row(f"{size:,} B", *(f"{cell:,.2f}" for cell in cells))
        ratios += here
    if ratios:
        print(f"geometric mean {geometric_mean(ratios):.2f}, worst {min(ratios):.2f}")


def compare(setup: Setup) -> None:
    has_mpi = has_open_mpi(setup)
    if not has_mpi:
        note_absent("Open MPI, with libopenmpi-dev,")
    for ranks in (2, 4):
        compare_one(setup, ranks, "shm", {"Open MPI": open_mpi} if has_mpi else {})
        compare_one(setup, ranks, "gloo", {"bare Gloo": bare_gloo})
