"""Training across links of limited speed, and a model of what a step costs there."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median

from cluster import Cluster, is_possible
from common import HAS_PYTORCH, Setup, figures_in, heading, median_ratio, output_of, row
from training import SYNCS

PEERS = Path(__file__).parent / "peers"
DDP = "PyTorch DDP"
GPT_STEPS = 30
GPT_BATCH = 12


@dataclass(frozen=True)
class Link:
    latency: float  # Seconds for one small message.
    bandwidth: float  # Bytes a second, each way.

    def seconds(self, sync: str, hosts: int, gradient_bytes: float) -> float:
        """What a step spends on the network, if none of it is hidden behind the backward pass."""
        levels = math.ceil(math.log2(hosts))
        if sync == "master-worker":  # All send to one host, and the sum comes back down a tree.
            gradients, messages = hosts - 1.0 + levels, hosts - 1 + levels
        else:  # Every host sends a slice to every other, twice.
            gradients, messages = 2 * (hosts - 1) / hosts, 2 * (hosts - 1)
        # Each of the two calls first compares its signatures.
        return gradients * gradient_bytes / self.bandwidth + (messages + 2 * levels) * self.latency


def milliseconds_a_step(output: str, batch_size: int) -> float:
    return 1000 * batch_size / figures_in(output, "samples_per_second")[0]


def compare_two_hosts_of_four(setup: Setup) -> None:
    steps, gradient_bytes = math.ceil(60_000 / 256), 4 * 235_146
    flags = ("--data", setup.data, "--hidden", "256,128", "--batch-size", 256, "--json")
    flags_of = {sync: (*flags, "--epochs", 1, "--sync", sync) for sync in SYNCS}
    commands: dict[str, tuple[object, ...]] = {
        sync: (setup.build / "bin/trainer", *flags_of[sync]) for sync in SYNCS
    }
    if setup.baseline:
        commands["baseline, master-worker"] = (setup.baseline, *flags_of["master-worker"])
    if HAS_PYTORCH:
        commands[DDP] = (
            sys.executable,
            PEERS / "pytorch_training.py",
            setup.data,
            "256,128",
            256,
            1,
        )

    with Cluster(2, 1000) as cluster:

        def measure(command: tuple[object, ...]) -> tuple[float, float]:
            before = cluster.bytes_on_last_link()
            time = milliseconds_a_step(cluster.output_of(4, *command), 256)
            return time, (cluster.bytes_on_last_link() - before) / gradient_bytes / steps

        runs = setup.alternate({name: partial(measure, one) for name, one in commands.items()})
    times = {name: [time for time, _ in results] for name, results in runs.items()}
    heading("2 hosts of 4 ranks, 1 Gbit/s, perceptron", "ms a step", "gradients", "/ default")
    for name, results in runs.items():
        ratio = median_ratio(times[name], times[SYNCS[0]])
        row(
            name,
            f"{median(times[name]):.1f}",
            f"{median(n for _, n in results):.2f}",
            f"{ratio:.2f}",
        )


def fit_link(setup: Setup, megabits: int) -> Link:
    """From a small broadcast and a large one, between two hosts."""
    large = 8 << 20
    command = (setup.build / "bin/lockstep-bench", "--json", "--ops", "broadcast")
    with Cluster(2, megabits) as cluster:
        output = cluster.output_of(1, *command, "--bytes", f"4,{large}")
    of_small, of_large = (time / 1e6 for time in figures_in(output, "microseconds"))
    return Link(of_small, large / (of_large - of_small))


def compare_gpt(setup: Setup, hosts: int, megabits: int, link: Link) -> None:
    trainer = (setup.build / "bin/trainer", "--model", "gpt", "--data", setup.text, "--json")
    ours = (*trainer, "--device", "cpu", "--total-steps", GPT_STEPS)
    peer = (sys.executable, PEERS / "pytorch_models.py", "gpt", setup.text, GPT_STEPS)
    # Each character has an embedding, and the other weights are the same for any text.
    gradient_bytes = 4 * (801_536 + 128 * len(set(setup.text.read_text())))
    with Cluster(hosts, megabits) as cluster:
        sides: dict[str, Callable[[], str]] = {
            "one host": partial(output_of, *ours, "--world-size", hosts),
            **{sync: partial(cluster.output_of, 1, *ours, "--sync", sync) for sync in SYNCS},
        }
        if HAS_PYTORCH:
            sides[DDP] = partial(cluster.output_of, 1, *peer)
        outputs = setup.alternate(sides)
    times = {
        name: median(milliseconds_a_step(output, GPT_BATCH) for output in runs)
        for name, runs in outputs.items()
    }
    heading(f"GPT, {hosts} hosts of 1 rank, {megabits} Mbit/s", "ms a step", "predicted")
    for name, time in times.items():
        predicted = times["one host"] + 1000 * link.seconds(name, hosts, gradient_bytes)
        row(name, f"{time:.1f}", *[f"{predicted:.1f}"] * (name in SYNCS))


def predict(latency: float) -> None:
    link, hosts = Link(latency, 25e9 / 8), (2, 8, 128)
    for name, weights in {"the small GPT": 810e3, "GPT-2": 124e6}.items():
        heading(f"Predicted ms at 25 Gbit/s: {name}", *(f"{n} hosts" for n in hosts))
        for sync in SYNCS[:2]:
            row(sync, *(f"{1000 * link.seconds(sync, n, 4 * weights):,.1f}" for n in hosts))


def compare(setup: Setup) -> None:
    if not is_possible():
        print("(several hosts are left out, since network namespaces need root)")
        return
    compare_two_hosts_of_four(setup)
    links = {megabits: fit_link(setup, megabits) for megabits in (1000, 250)}
    heading("Links as fitted", "µs", "Mbit/s")
    for megabits, link in links.items():
        row(f"{megabits} Mbit/s", f"{1e6 * link.latency:.0f}", f"{link.bandwidth * 8e-6:.0f}")
    for (megabits, link), hosts in product(links.items(), (2, 4)):
        compare_gpt(setup, hosts, megabits, link)
    predict(links[1000].latency)
