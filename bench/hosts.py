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
NETWORKS = ((2, 1000), (2, 250), (4, 1000), (4, 250))  # Hosts, and Mbit/s.
GPT_STEPS = 40
GPT_BATCH = 12
WAYS = (*SYNCS, "fully-sharded", "tensor-parallel", "pipeline-parallel")


@dataclass(frozen=True)
class Link:
    latency: float  # Seconds for one small message.
    bandwidth: float  # Bytes a second, each way.


@dataclass(frozen=True)
class Work:
    """The sizes that the cost model needs, in bytes."""

    gradient: float
    tied: float  # An embedding that the last stage uses too.
    values: float  # What one block hands to the next, for the whole batch.
    sums_of_slices: int  # In a step. Each is as large as the values.
    micro_batches: int

    def seconds(self, way: str, hosts: int, link: Link, computing: float) -> float:
        """A step's time, by the formulas of docs/performance.md."""
        others = (hosts - 1) / hosts
        # A call first compares its signatures, and then sends a message to every other host.
        call = (math.ceil(math.log2(hosts)) + hosts - 1) * link.latency
        if way == "tensor-parallel":
            each = 2 * others * self.values / link.bandwidth + 2 * call
            return computing + self.sums_of_slices * each
        if way == "pipeline-parallel":
            each = (self.values / self.micro_batches + self.tied) / link.bandwidth + link.latency
            return computing + (self.micro_batches + 2 * (hosts - 1)) * each
        return max(computing, self.on_wire(way, hosts, link)) + 26 * call

    def on_wire(self, sync: str, hosts: int, link: Link) -> float:
        gradients = {"master-worker": hosts, "fully-sharded": 3}.get(sync, 2) * (hosts - 1) / hosts
        return gradients * self.gradient / link.bandwidth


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


def fit_link(setup: Setup, megabits: int) -> Link:
    """From a small broadcast and a large one, between two hosts."""
    large = 8 << 20
    command = (setup.build / "bin/lockstep-bench", "--json", "--ops", "broadcast")
    with Cluster(2, megabits) as cluster:
        output = cluster.output_of(1, *command, "--bytes", f"4,{large}")
    of_small, of_large = (time / 1e6 for time in figures_in(output, "microseconds"))
    return Link(of_small, large / (of_large - of_small))


def flags_of(way: str, ranks: int) -> tuple[object, ...]:
    if way == "tensor-parallel":
        return ("--slices", 4, "--tensor-parallel", ranks)
    return (f"--{way}", ranks) if way == "pipeline-parallel" else ("--sync", way)


def time_gpt(setup: Setup, hosts: int, megabits: int) -> dict[str, float]:
    """Milliseconds a step. A way's computing time is its time with all ranks on one host."""
    trainer = (setup.trainer, "--model", "gpt", "--data", setup.text, "--json")
    ours = (*trainer, "--device", "cpu", "--total-steps", GPT_STEPS)
    peer = (sys.executable, "-B", PEERS / "pytorch_models.py", "gpt", setup.text, GPT_STEPS)
    with Cluster(hosts, megabits) as cluster:
        sides: dict[str, Callable[[], str]] = {}
        # The slow link would make the other ways take minutes.
        for way in WAYS if megabits == MEGABITS else ("sharded",):
            command = (*ours, *flags_of(way, hosts))
            sides[way] = partial(cluster.output_of, 1, *command)
            sides[f"{way} alone"] = partial(output_of, *command, "--world-size", hosts)
        if HAS_PYTORCH:
            sides[DDP] = partial(cluster.output_of, 1, *peer)
        return {
            name: median(milliseconds_a_step(output, GPT_BATCH) for output in runs)
            for name, runs in setup.alternate(sides).items()
        }


def compare_gpt(setup: Setup) -> None:
    # Each character has an embedding, and the other weights are the same for any text.
    embedding = 4 * 128 * len(set(setup.text.read_text()))
    work = Work(4 * 801_536 + embedding, embedding, 4 * GPT_BATCH * 64 * 128, 4 * 6, 8)
    links = {megabits: fit_link(setup, megabits) for megabits in (1000, 250)}
    runs = [(hosts, links[rate], time_gpt(setup, hosts, rate)) for hosts, rate in NETWORKS]
    note(
        "Hosts of one rank each train the default GPT. The formula's estimates are in brackets. "
        f"A small message takes {1e6 * links[1000].latency:.0f} µs, and the links carry "
        + " and ".join(f"{link.bandwidth * 8e-6:.0f}" for link in links.values())
        + " Mbit/s."
    )
    heading("ms a step", *(f"{hosts} hosts, {rate} Mbit/s" for hosts, rate in NETWORKS))
    for way in WAYS:
        cells = []
        for hosts, link, times in runs:
            if way not in times:
                cells.append("")
                continue
            estimate = 1000 * work.seconds(way, hosts, link, times[f"{way} alone"] / 1000)
            cells.append(f"{rounded(times[way])} ({rounded(estimate)})")
        row(f"Lockstep, `{way}`", *cells)
    if HAS_PYTORCH:
        row(DDP, *(rounded(times[DDP]) for _, _, times in runs))
        ratio = runs[0][2][DDP] / runs[0][2]["sharded"]
        setup.summarise("The GPT on two simulated hosts", SECTION, "1 rank each", DDP, ratio)
    row("`sharded`, all ranks on one host", *(rounded(t["sharded alone"]) for _, _, t in runs))
    row(
        "`sharded`, its time on the wire",
        *(rounded(1000 * work.on_wire("sharded", hosts, link)) for hosts, link, _ in runs),
    )


def compare(setup: Setup) -> None:
    section(SECTION)
    if not is_possible():
        note("Several hosts are left out, since network namespaces need root.")
        return
    compare_two_hosts_of_two(setup)
    compare_gpt(setup)
