"""How long a job takes to start, and to end after a fault."""

import sys
import time
from statistics import median

from common import (
    HAS_PYTORCH,
    PEERS,
    Setup,
    heading,
    note,
    note_absent,
    output_of,
    rounded,
    row,
    section,
)

HEARTBEAT_LIMIT = 3  # In place of the default 30 s, which would only add to the wait.


def milliseconds_of(*command: object) -> float:
    start = time.monotonic()
    output_of(*command, OMP_NUM_THREADS="1", GLOO_SOCKET_IFNAME="lo")
    return 1000 * (time.monotonic() - start)


def compare(setup: Setup) -> None:
    section("Starting")
    heading("Four ranks start, pass a barrier and exit", "ms")
    ours = (setup.build / "bench/barrier", "--world-size", 4)
    row("Lockstep", rounded(median(milliseconds_of(*ours) for _ in range(5 * setup.rounds))))
    if not HAS_PYTORCH:
        note_absent("PyTorch")
        return
    # Once is enough, since the two differ by a factor of over a hundred.
    theirs = milliseconds_of(
        *(sys.executable, "-m", "torch.distributed.run", "--standalone"),
        *("--local-addr", "127.0.0.1", "--nproc-per-node", 4, PEERS / "pytorch_barrier.py"),
    )
    row("PyTorch, under torchrun", rounded(theirs))


def measure_faults(setup: Setup) -> None:
    section("Time from a fault to the last exit")
    note(f"Four ranks run with a heartbeat limit of {HEARTBEAT_LIMIT} s. Each fault comes once.")
    program = setup.build / "bin/fault-bench"
    heading("Fault", "Seconds")
    for line in output_of(program, 1, LOCKSTEP_HEARTBEAT_LIMIT=str(HEARTBEAT_LIMIT)).splitlines()[
        1:
    ]:
        fault, seconds, *_ = filter(None, line.split("  "))
        row(fault[0].upper() + fault[1:], seconds.strip())
