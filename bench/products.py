"""The matrix product beside oneDNN's, and the error of the elementary functions."""

import json
from statistics import geometric_mean

from common import Setup, heading, note_absent, output_of, row, section


def compare(setup: Setup) -> None:
    section(title := "Matrix products")
    program = setup.build / "bench/onednn_product"
    if not program.exists():
        note_absent("oneDNN")
        return
    found = [json.loads(line) for line in output_of(program, OMP_NUM_THREADS="1").splitlines()]
    cells: dict[str, list[str]] = {}
    for one in found:
        cells.setdefault(one["layer"], []).append(f"{one['lockstep']:.0f} ({one['onednn']:.0f})")
    heading(
        "Samples, inputs, outputs",
        *("Forward, GFLOP/s (oneDNN's)", "Input's gradient", "Weight's gradient"),
    )
    for layer, products in cells.items():
        row(layer, *products)
    ratio = geometric_mean(one["lockstep"] / one["onednn"] for one in found)
    setup.summarise(title, title, "on one core", "oneDNN", ratio)


def measure_errors(setup: Setup) -> None:
    section("Elementary functions")
    heading("Function", "Worst error, in units of the last place")
    for line in output_of(setup.build / "bench/math_error").splitlines():
        row(*line.split()[:2])
