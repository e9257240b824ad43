"""Times the trainer on Fashion-MNIST, in turn with PyTorch DDP if this Python has PyTorch."""

import argparse
import importlib.util
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

Run = dict[str, float]


def measure(command: list[str], environment: dict[str, str]) -> Run:
    done = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, check=False
    )
    if done.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
    run: Run = json.loads(done.stdout)
    return run


def run_lockstep(args: argparse.Namespace, ranks: int) -> Run:
    flags = ["--world-size", str(ranks), "--data", args.data, "--hidden", args.hidden]
    flags += ["--batch-size", args.batch_size, "--epochs", args.epochs, "--json"]
    return measure([args.trainer, *flags], {})


def run_pytorch(args: argparse.Namespace, ranks: int) -> Run:
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    torchrun += ["--local-addr", "127.0.0.1", "--nproc-per-node", str(ranks)]
    script = str(Path(__file__).with_name("pytorch_training.py"))
    return measure(
        [*torchrun, script, args.data, args.hidden, args.batch_size, args.epochs],
        {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"},
    )


def summary(runs: list[Run]) -> str:
    speed = statistics.median(run["samples_per_second"] for run in runs)
    return f"{speed:>9,.0f} samples/s {max(run['peak_memory_mib'] for run in runs):>4.0f} MiB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trainer", required=True)
    parser.add_argument("--data", default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--hidden", default="256,128")
    parser.add_argument("--batch-size", default="256")
    parser.add_argument("--epochs", default="3")
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2, 4])
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()

    has_pytorch = importlib.util.find_spec("torch") is not None
    if not has_pytorch:
        print(f"{sys.executable} has no PyTorch, so there is no comparison", file=sys.stderr)
    for ranks in args.ranks:
        ours: list[Run] = []
        theirs: list[Run] = []
        for _ in range(args.rounds):
            ours.append(run_lockstep(args, ranks))
            if has_pytorch:
                theirs.append(run_pytorch(args, ranks))
        line = f"world size {ranks}   Lockstep {summary(ours)}"
        if has_pytorch:
            # Neighbours in time share the machine's mood, so ratios are taken pair by pair.
            ratio = statistics.median(
                a["samples_per_second"] / b["samples_per_second"]
                for a, b in zip(ours, theirs, strict=True)
            )
            line += f"   PyTorch {summary(theirs)}   ratio {ratio:.2f}"
        print(line, flush=True)


if __name__ == "__main__":
    main()
