"""All-reduce by size: beside Open MPI, beside bare Gloo, and as a backend of PyTorch's."""

import os
import shutil
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

from common import (
    Setup,
    figures_in,
    heading,
    median_ratio,
    note,
    note_absent,
    output_of,
    rounded,
    row,
    section,
)

RANKS = 2
SIZES = [4 * 16**power for power in range(7)]  # From 4 B to 64 MiB.


def name_of(size: int) -> str:
    power = (size.bit_length() - 1) // 10
    return f"{size >> 10 * power} {('B', 'KiB', 'MiB')[power]}"


def times_in(output: str) -> list[float]:
    return figures_in(output, "microseconds")


def lockstep(programs: Path, backend: str, sizes: Sequence[int]) -> str:
    return output_of(
        *(programs / "lockstep-bench", "--world-size", RANKS, "--backend", backend),
        *("--ops", "all_reduce", "--bytes", ",".join(map(str, sizes)), "--json"),
    )


def open_mpi(setup: Setup) -> str:
    flags = ["--oversubscribe", "--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo"]
    if RANKS > len(os.sched_getaffinity(0)):
        flags += ["--mca", "mpi_yield_when_idle", "1"]
    if os.geteuid() == 0:
        flags.append("--allow-run-as-root")
    return output_of("mpirun", "-n", RANKS, *flags, setup.build / "bench/mpi_all_reduce", *SIZES)


def bare_gloo(setup: Setup) -> str:
    program = setup.build / "bench/gloo_all_reduce"
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(RANKS) as pool:
        return "".join(
            pool.map(lambda rank: output_of(program, folder, rank, RANKS, *SIZES), range(RANKS))
        )


def has_open_mpi(setup: Setup) -> bool:
    return (
        (setup.build / "bench/mpi_all_reduce").exists()
        and shutil.which("mpirun") is not None
        and "Open" in output_of("mpirun", "--version")
    )


def time_sizes(
    setup: Setup, sizes: Sequence[int], sides: dict[str, Callable[[], str]]
) -> dict[str, list[tuple[float, ...]]]:
    """Prints the median times. Returns each side's times by size, and then by round."""
    times = {
        name: list(zip(*map(times_in, outputs), strict=True))
        for name, outputs in setup.alternate(sides).items()
    }
    heading(f"Microseconds on {RANKS} ranks", *map(name_of, sizes))
    for name, by_size in times.items():
        row(name, *(rounded(median(runs)) for runs in by_size))
    return times


def note_ratio(times: dict[str, list[tuple[float, ...]]], ours: str, peer: str) -> float:
    ratios = list(map(median_ratio, times[peer], times[ours]))
    note(
        f"{ours} is {geometric_mean(ratios):.2f} times as fast as {peer} in the geometric mean, "
        f"and {min(ratios):.2f} times at its worst size."
    )
    return geometric_mean(ratios)


def compare(setup: Setup) -> None:
    section(title := "All-reduce")
    ours = partial(lockstep, setup.build / "bin", sizes=SIZES)
    sides: dict[str, Callable[[], str]] = {"`shm`": partial(ours, "shm")}
    if has_open_mpi(setup):
        sides["Open MPI"] = partial(open_mpi, setup)
    else:
        note_absent("Open MPI, with libopenmpi-dev,")
    sides |= {"`gloo`": partial(ours, "gloo"), "Gloo alone": partial(bare_gloo, setup)}
    times = time_sizes(setup, SIZES, sides)
    if "Open MPI" in times:
        ratio = note_ratio(times, "`shm`", "Open MPI")
        setup.summarise("All-reduce in shared memory", title, "2 ranks", "Open MPI", ratio)
    note_ratio(times, "`gloo`", "Gloo alone")


def compare_in_pytorch(setup: Setup) -> None:
    section("From PyTorch")
    if not setup.has_backend_for_pytorch():
        note("The backend for PyTorch is left out. `./dev python` builds it.")
        return
    sizes = [4, 4 << 10, 1 << 20, 16 << 20]
    run = partial(setup.pytorch, RANKS, "pytorch_all_reduce.py", *sizes)
    ours, peer = "Lockstep's backend", "PyTorch's Gloo"
    note_ratio(time_sizes(setup, sizes, {ours: partial(run, "--lockstep"), peer: run}), ours, peer)
