"""Runs the backend tests that ship inside PyTorch, from the installed copy.

    pytorch_suite.py [gloo] [TEST...]

The tests are set up for Gloo, but wherever one asks for a group of Gloo it gets one of Lockstep.
With `gloo`, it gets what it asks for. Those in KNOWN_FAILURES run only by name. All others must
pass, and be at least nine in ten.
"""

import collections
import inspect
import multiprocessing
import os
import sys
import tempfile
import time
from pathlib import Path

os.environ.update(BACKEND="gloo", WORLD_SIZE="3", GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
os.environ.update(CUDA_VISIBLE_DEVICES="", MASTER_ADDR="127.0.0.1")

import torch._dynamo  # noqa: E402, F401  (Or else every rank would import it, which takes seconds.)
import torch.distributed as dist  # noqa: E402
from torch.testing._internal import common_distributed, common_utils  # noqa: E402
from torch.testing._internal.distributed import distributed_test as suite  # noqa: E402

import lockstep.torch  # noqa: E402, F401

KNOWN_FAILURES = {
    # They expect the words of Gloo's error messages.
    "test_monitored_barrier_gloo",
    "test_monitored_barrier_gloo_rank_0_timeout",
    "test_monitored_barrier_gloo_subgroup",
    # It expects the name "gloo".
    "test_get_backend",
}
SKIP_CODES = {skip.exit_code for skip in common_distributed.TEST_SKIPS.values()}


class Tests(suite.TestDistBackend, suite.DistributedTest._DistTestBase):
    pass


def on_lockstep(make_group):
    def make_instead(*arguments, **options):
        bound = inspect.signature(make_group).bind(*arguments, **options)
        if bound.arguments.get("backend") == "gloo":
            bound.arguments["backend"] = "lockstep"
        return make_group(*bound.args, **bound.kwargs)

    return make_instead


def be_a_rank(rank, name, folder):
    with open(folder / "log", "a") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    _, pipe = multiprocessing.Pipe()  # For a traceback, which the log has too.
    Tests._run(rank, name, str(folder / "store"), pipe)


def outcome_of(name):
    """Its ranks are forked, and not spawned as PyTorch does it, which is ten times as quick."""
    if getattr(getattr(Tests, name), "__unittest_skip__", False):
        return "skipped", ""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        os.environ.update(TEMP_DIR=temporary, INIT_METHOD=f"file://{folder}/init_dir/shared")
        os.environ.update(HOME=temporary, MASTER_PORT=str(common_utils.find_free_port()))
        for part in ("barrier", "test_dir", "init_dir"):
            (folder / part).mkdir()
        fork = multiprocessing.get_context("fork")
        ranks = [fork.Process(target=be_a_rank, args=(rank, name, folder)) for rank in range(3)]
        for rank in ranks:
            rank.start()
        deadline = time.monotonic() + 90
        while time.monotonic() < deadline and not any(rank.exitcode for rank in ranks):
            if all(rank.exitcode == 0 for rank in ranks):
                return "passed", ""
            time.sleep(0.01)
        is_skipped = any(rank.exitcode in SKIP_CODES for rank in ranks)
        for rank in ranks:
            rank.kill()
            rank.join()
        return ("skipped" if is_skipped else "failed"), (folder / "log").read_text()


def main():
    on_gloo = "gloo" in sys.argv[1:]
    if not on_gloo:
        dist.init_process_group = on_lockstep(dist.init_process_group)
        dist.new_group = on_lockstep(dist.new_group)
    chosen = [name for name in sys.argv[1:] if name != "gloo"]
    names = collections.defaultdict(set)
    for name in chosen or [name for name in dir(Tests) if name.startswith("test_")]:
        began = time.monotonic()
        is_left_out = name in KNOWN_FAILURES and not chosen and not on_gloo
        outcome, log = ("left out", "") if is_left_out else outcome_of(name)
        names[outcome].add(name)
        if outcome != "skipped":
            print(f"{outcome} {name} ({time.monotonic() - began:.1f} s)", flush=True)
        if outcome == "failed":
            print(log[-3000:], flush=True)
    print({outcome: len(found) for outcome, found in names.items()})
    if names["failed"]:
        sys.exit(f"these failed: {', '.join(sorted(names['failed']))}")
    if len(names["passed"]) < max(9 * len(names["left out"]), 1):
        sys.exit("fewer than nine in ten pass")


if __name__ == "__main__":
    main()
