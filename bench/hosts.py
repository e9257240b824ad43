"""Training across links of limited speed, and a model of what a step costs there."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from statistics import median

from cluster import Cluster, is_possible
from common import (
    HAS_PYTORCH,
    PEERS,
    SYNCS,
    TRAINING_IMAGES,
    Setup,
    figures_in,
    heading,
    median_ratio,
    note,
    output_of,
    rounded,
    row,
    section,
    speeds_in,
)
from training import DDP, SMALL

SECTION = "Across hosts"
MEGABITS = 1000
GPT_HOSTS = 4
GPT_STEPS = 16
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
    return 1000 * batch_size / speeds_in([output])[0]


def compare_two_hosts_of_two(setup: Setup) -> None:
    model, gradient_bytes = replace(SMALL, epochs=2), 4 * 235_146
    steps = model.epochs * TRAINING_IMAGES // model.batch_size
    commands: dict[str, tuple[object, ...]] = {
        f"Lockstep, `{sync}`": (setup.trainer, *model.flags(setup), "--sync", sync)
        for sync in SYNCS
    }
    if HAS_PYTORCH:
        commands[DDP] = (sys.executable, "-B", PEERS / "pytorch_training.py", *model.peer(setup))

    with Cluster(2, MEGABITS) as cluster:

        def measure(command: tuple[object, ...]) -> tuple[float, float]:
            before = cluster.bytes_on_last_link()
            time = milliseconds_a_step(cluster.output_of(2, *command), model.batch_size)
            return time, (cluster.bytes_on_last_link() - before) / gradient_bytes / steps

        runs = setup.alternate({name: partial(measure, one) for name, one in commands.items()})
    times = {name: [time for time, _ in results] for name, results in runs.items()}
    note(f"Two hosts of two ranks each train the small perceptron, at {MEGABITS} Mbit/s.")
    heading("Program", "ms a step", "Gradients that cross the link")
    for name, results in runs.items():
        row(name, rounded(median(times[name])), f"{median(n for _, n in results):.2f}")
    if HAS_PYTORCH:
        ratio = median_ratio(times[DDP], times[f"Lockstep, `{SYNCS[0]}`"])
        setup.summarise("Training on two simulated hosts", SECTION, "2 ranks each", DDP, ratio)


def fit_link(setup: Setup) -> Link:
    """From a small broadcast and a large one, between two hosts."""
    large = 8 << 20
    command = (setup.build / "bin/lockstep-bench", "--json", "--ops", "broadcast")
    with Cluster(2, MEGABITS) as cluster:
        output = cluster.output_of(1, *command, "--bytes", f"4,{large}")
    of_small, of_large = (time / 1e6 for time in figures_in(output, "microseconds"))
    return Link(of_small, large / (of_large - of_small))


def compare_gpt(setup: Setup, link: Link) -> None:
    trainer = (setup.trainer, "--model", "gpt", "--data", setup.text, "--json")
    ours = (*trainer, "--device", "cpu", "--total-steps", GPT_STEPS)
    peer = (sys.executable, "-B", PEERS / "pytorch_models.py", "gpt", setup.text, GPT_STEPS)
    # Each character has an embedding, and the other weights are the same for any text.
    gradient_bytes = 4 * (801_536 + 128 * len(set(setup.text.read_text())))
    one_host = "Lockstep, all ranks on one host"
    with Cluster(GPT_HOSTS, MEGABITS) as cluster:
        sides: dict[str, Callable[[], str]] = {
            one_host: partial(output_of, *ours, "--world-size", GPT_HOSTS),
            **{sync: partial(cluster.output_of, 1, *ours, "--sync", sync) for sync in SYNCS},
        }
        if HAS_PYTORCH:
            sides[DDP] = partial(cluster.output_of, 1, *peer)
        outputs = setup.alternate(sides)
    times = {
        name: median(milliseconds_a_step(output, GPT_BATCH) for output in runs)
        for name, runs in outputs.items()
    }
    note(
        f"{GPT_HOSTS} hosts of one rank each train the default GPT. A small message takes "
        f"{1e6 * link.latency:.0f} µs, and a link carries {link.bandwidth * 8e-6:.0f} Mbit/s."
    )
    heading("Program", "ms a step", "The formula's estimate")
    for name, time in times.items():
        if name in SYNCS:
            estimate = times[one_host] + 1000 * link.seconds(name, GPT_HOSTS, gradient_bytes)
            row(f"Lockstep, `{name}`", rounded(time), rounded(estimate))
        else:
            row(name, rounded(time), "")


def predict(latency: float) -> None:
    link, hosts = Link(latency, 25e9 / 8), (2, 8, 128)
    heading("Predicted ms on the network, at 25 Gbit/s", *(f"{n} hosts" for n in hosts))
    for name, weights in {"The default GPT": 810e3, "GPT-2": 124e6}.items():
        for sync in SYNCS[:2]:
            times = (1000 * link.seconds(sync, n, 4 * weights) for n in hosts)
            row(f"{name}, `{sync}`", *map(rounded, times))


def compare(setup: Setup) -> None:
    section(SECTION)
    if not is_possible():
        note("Several hosts are left out, since network namespaces need root.")
        return
    compare_two_hosts_of_two(setup)
    link = fit_link(setup)
    compare_gpt(setup, link)
    predict(link.latency)
