"""What the parts of the benchmark share."""

import importlib.util
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

Key = TypeVar("Key")
Result = TypeVar("Result")

HAS_PYTORCH = importlib.util.find_spec("torch") is not None


@dataclass(frozen=True)
class Setup:
    build: Path
    data: Path
    rounds: int
    baseline: Path | None
    text: Path
    gpt2: Path | None

    def alternate(self, sides: Mapping[Key, Callable[[], Result]]) -> dict[Key, list[Result]]:
        """Runs every side once in each round, so that all meet the machine's moods alike."""
        rounds = [{key: side() for key, side in sides.items()} for _ in range(self.rounds)]
        return {key: [results[key] for results in rounds] for key in sides}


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


def torchrun(ranks: int, script: str, *arguments: object, threads: int = 1) -> str:
    return output_of(
        *(sys.executable, "-m", "torch.distributed.run", "--standalone"),
        *("--local-addr", "127.0.0.1", "--nproc-per-node", ranks),
        Path(__file__).parent / "peers" / script,
        *arguments,
        OMP_NUM_THREADS=str(threads),
        GLOO_SOCKET_IFNAME="lo",
    )


def median_ratio(tops: Sequence[float], bottoms: Sequence[float]) -> float:
    """Round by round, since neighbours in time share the machine's mood."""
    return statistics.median(top / bottom for top, bottom in zip(tops, bottoms, strict=True))


def row(*cells: str) -> None:
    print(f"{cells[0]:<44}" + "".join(f"{cell:>12}" for cell in cells[1:]), flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)


def note_absent(peer: str) -> None:
    print(f"({peer} is not installed, so there is no comparison with it)")
