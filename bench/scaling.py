"""How time and memory grow, at ten times the data and at ten times the weights."""

import gzip
import struct
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

from common import Setup, figures_in, heading, median_ratio, output_of, row


def write_repeated(source: Path, folder: Path, times: int) -> None:
    """Unpacks the data set into `folder`, with every sample there `times` over."""
    folder.mkdir()
    for file in source.glob("*-ubyte.gz"):
        data = gzip.decompress(file.read_bytes())
        start = 4 + 4 * data[3]
        (count,) = struct.unpack_from(">I", data, 4)
        header = data[:4] + struct.pack(">I", count * times) + data[8:start]
        (folder / file.stem).write_bytes(header + data[start:] * times)


def seconds_and_mib(setup: Setup, data: Path, hidden: str) -> tuple[float, float]:
    start = time.monotonic()
    result = output_of(
        *(setup.build / "bin/trainer", "--world-size", 2, "--backend", "shm", "--sync", "sharded"),
        *("--data", data, "--hidden", hidden, "--epochs", 1, "--json"),
    )
    return time.monotonic() - start, figures_in(result, "peak_memory_mib")[0]


def measure(setup: Setup) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        once, tenfold = Path(scratch, "once"), Path(scratch, "tenfold")
        write_repeated(setup.data, once, 1)
        write_repeated(setup.data, tenfold, 10)
        runs = setup.alternate(
            {
                "235,146 weights": partial(seconds_and_mib, setup, once, "256,128"),
                "ten times the samples": partial(seconds_and_mib, setup, tenfold, "256,128"),
                "ten times the weights": partial(seconds_and_mib, setup, once, "1480,800"),
            }
        )

    heading("one epoch, start to exit, world size 2", "seconds", "growth", "MiB a rank", "growth")
    base = next(iter(runs.values()))
    for name, results in runs.items():
        cells = []
        for figures, base_figures in zip(
            zip(*results, strict=True), zip(*base, strict=True), strict=True
        ):
            cells += [median(figures), median_ratio(figures, base_figures)]
        row(name, *(f"{cell:.1f}" for cell in cells))
