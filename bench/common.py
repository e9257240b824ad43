"""What the parts of the benchmark share."""

import gzip
import importlib.util
import json
import os
import statistics
import struct
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TypeVar

Key = TypeVar("Key")
Result = TypeVar("Result")

HAS_PYTORCH = importlib.util.find_spec("torch") is not None
PEERS = Path(__file__).parent / "peers"
SYNCS = ("master-worker", "all-reduce", "sharded")

# An epoch is a whole number of batches of 256 or 1,024. Scoring is not timed, so it can be short.
TRAINING_IMAGES = 15_360
TEST_IMAGES = 256


@dataclass
class Setup:
    build: Path
    scratch: Path
    data: Path
    text: Path
    rounds: int
    baseline: Path | None
    pretrained: Path | None
    summary: list[tuple[str, str, str]] = field(default_factory=list)

    @property
    def trainer(self) -> Path:
        return self.build / "bin/trainer"

    @cached_property
    def images(self) -> Path:
        """A folder with the first images of `data`. Short epochs give a median sooner."""
        for file in self.data.glob("*-ubyte.gz"):
            content = gzip.decompress(file.read_bytes())
            start = 4 + 4 * content[3]
            (total,) = struct.unpack_from(">I", content, 4)
            count = min(total, TRAINING_IMAGES if file.name.startswith("train") else TEST_IMAGES)
            header = content[:4] + struct.pack(">I", count) + content[8:start]
            values = content[start : start + (len(content) - start) // total * count]
            (self.scratch / file.name).write_bytes(gzip.compress(header + values, compresslevel=0))
        return self.scratch

    def alternate(self, sides: Mapping[Key, Callable[[], Result]]) -> dict[Key, list[Result]]:
        """Runs every side once in each round, so that a slow spell of the machine hits all alike.

        Every other round goes backwards, so that no side gains by always coming first.
        """
        results: dict[Key, list[Result]] = {key: [] for key in sides}
        for number in range(self.rounds):
            for key in reversed(results) if number % 2 else results:
                results[key].append(sides[key]())
        return results

    def summarise(self, work: str, section: str, ranks: str, peer: str, ratio: float) -> None:
        """Adds a row to the table that ends the output, and that starts docs/performance.md."""
        link = f"[{work}](#{section.lower().replace(' ', '-')})"
        self.summary.append((f"{link}, {ranks}", peer, f"{ratio:.2f}"))

    def pytorch(self, ranks: int, script: str, *arguments: object, threads: int = 1) -> str:
        """Runs one of the peers. lockstep-run sets what torchrun would, and starts sooner."""
        return output_of(
            *(self.build / "bin/lockstep-run", "-n", ranks, sys.executable, "-B", PEERS / script),
            *arguments,
            OMP_NUM_THREADS=str(threads),
            GLOO_SOCKET_IFNAME="lo",
            PYTHONPATH=str(self.build / "python"),
        )

    def has_backend_for_pytorch(self) -> bool:
        return HAS_PYTORCH and any(self.build.glob("python/lockstep/_core.*so"))


def output_of(*command: object, **environment: str) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(
        words, env=os.environ | environment, capture_output=True, text=True, check=False
    )
    if done.returncode != 0:
        sys.exit(f"{' '.join(words)} failed:\n{done.stderr}")
    return done.stdout


def figures_in(output: str, name: str) -> list[float]:
    """From the lines that are JSON objects. Some builds of Gloo print lines of their own."""
    return [float(json.loads(line)[name]) for line in output.splitlines() if line[:1] == "{"]


def speeds_in(outputs: Iterable[str]) -> list[float]:
    return figures_in("".join(outputs), "samples_per_second")


def median_ratio(tops: Sequence[float], bottoms: Sequence[float]) -> float:
    """Compares round by round, since the machine's speed changes least within a round."""
    return statistics.median(top / bottom for top, bottom in zip(tops, bottoms, strict=True))


def rounded(figure: float) -> str:
    """To three significant digits, which is all that a timing supports."""
    figure = float(f"{figure:.3g}")
    return f"{figure:,.0f}" if figure >= 100 else f"{figure:g}"


def section(title: str) -> None:
    print(f"\n## {title}", flush=True)


def note(text: str) -> None:
    print(f"\n{text}", flush=True)


def heading(*cells: str) -> None:
    """Starts a Markdown table."""
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def note_absent(peer: str) -> None:
    note(f"{peer} is not installed, so there is no comparison with it.")
