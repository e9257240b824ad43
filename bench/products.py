"""The matrix product beside oneDNN's, and the error of the elementary functions."""

import json
from statistics import geometric_mean

from common import Setup, heading, note_absent, output_of, row


def compare(setup: Setup) -> None:
    program = setup.build / "bench/onednn_product"
    if not program.exists():
        note_absent("oneDNN")
        return
    heading("GFLOP/s on one core, m x k x n", "Lockstep", "oneDNN", "ratio")
    ratios = []
    for line in output_of(program, OMP_NUM_THREADS="1").splitlines():
        found = json.loads(line)
        ratios.append(found["lockstep"] / found["onednn"])
        row(found["product"], str(found["lockstep"]), str(found["onednn"]), f"{ratios[-1]:.2f}")
    row("geometric mean", "", "", f"{geometric_mean(ratios):.2f}")


def measure_errors(setup: Setup) -> None:
    print(output_of(setup.build / "bench/math_error"), end="")
