"""Times Lockstep in turn with whichever peers are installed, and prints tables in Markdown."""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import all_reduce
import baseline
import hosts
import layouts
import machine
import models
import products
import saving
import small_tables
import startup
import training
from common import Setup, heading, row, section

USUAL_PARTS = {
    "training": training.compare,
    "models": models.compare,
    "layouts": layouts.compare,
    "products": products.compare,
    "all-reduce": all_reduce.compare,
    "torch-backend": all_reduce.compare_in_pytorch,
    "hosts": hosts.compare,
    "start": startup.compare,
    "faults": startup.measure_faults,
    "saving": saving.measure,
}
OTHER_PARTS = {
    "baseline": baseline.compare,
    "fine-tuning": models.compare_fine_tuning,
    "math": products.measure_errors,
    "small-tables": small_tables.compare,
}
PARTS = USUAL_PARTS | OTHER_PARTS


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument(
        "parts",
        nargs="*",
        help=f"by default {', '.join(USUAL_PARTS)}. There are also {', '.join(OTHER_PARTS)}",
    )
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--text", type=Path, default="/usr/share/games/fortunes/songs-poems")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each side (default: 3)")
    parser.add_argument(
        "--pretrained",
        type=Path,
        help="a Hugging Face folder of GPT-2 or a Llama; adds the part fine-tuning",
    )
    parser.add_argument(
        "--baseline",
        type=Path,
        help="another build's trainer, with its lockstep-bench beside it; adds the part baseline",
    )
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"there is no part called {', '.join(sorted(unknown))}")
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    args.parts = args.parts or list(USUAL_PARTS)
    for part, flag in {"fine-tuning": "pretrained", "baseline": "baseline"}.items():
        if getattr(args, flag) and part not in args.parts:
            args.parts.append(part)
        if part in args.parts and not getattr(args, flag):
            parser.error(f"the part {part} needs --{flag}")
    # The baseline comes last, so a wrong path would otherwise show only after minutes.
    for program in (
        [args.baseline, args.baseline.parent / "lockstep-bench"] if args.baseline else []
    ):
        if not program.is_file():
            parser.error(f"--baseline needs the program {program}")
    return args


def main() -> None:
    args = parse_arguments()
    with tempfile.TemporaryDirectory() as scratch:
        setup = Setup(
            args.build,
            Path(scratch),
            args.data,
            args.text,
            args.rounds,
            args.baseline,
            args.pretrained,
        )
        machine.describe(setup)
        for part in args.parts:
            began = time.monotonic()
            PARTS[part](setup)
            print(f"bench: {part} took {time.monotonic() - began:.0f} s", file=sys.stderr)
    if setup.summary:
        section("Summary")
        heading("Work", "Fairest peer", "Lockstep's speed, as a multiple of the peer's")
        for cells in setup.summary:
            row(*cells)


if __name__ == "__main__":
    main()
