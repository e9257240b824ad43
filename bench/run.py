"""Times Lockstep in turn with whichever peers are installed, and prints median ratios."""

import argparse
from pathlib import Path

import all_reduce
import gpu_calls
import hosts
import models
import products
import saving
import scaling
import small_tables
import startup
import torch_backend
import training
from common import Setup

PARTS = {
    "training": training.compare,
    "models": models.compare,
    "fine-tuning": models.compare_fine_tuning,
    "products": products.compare,
    "math": products.measure_errors,
    "all-reduce": all_reduce.compare,
    "torch-backend": torch_backend.compare,
    "hosts": hosts.compare,
    "start": startup.compare,
    "scaling": scaling.measure,
    "saving": saving.measure,
    "small-tables": small_tables.compare,
    "gpu-calls": gpu_calls.measure,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--text", type=Path, default="/usr/share/games/fortunes/songs-poems")
    parser.add_argument("--gpt2", type=Path, help="a Hugging Face folder of GPT-2, to fine-tune")
    parser.add_argument("--rounds", type=int, default=5, help="runs of each side (default: 5)")
    parser.add_argument(
        "--baseline", type=Path, help="another build's trainer, to time beside this"
    )
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"there is no part called {', '.join(sorted(unknown))}")
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")

    for part in args.parts or PARTS:
        PARTS[part](Setup(args.build, args.data, args.rounds, args.baseline, args.text, args.gpt2))


if __name__ == "__main__":
    main()
