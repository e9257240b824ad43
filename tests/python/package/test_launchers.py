"""However ranks are started, they meet, and each learns what ended another."""

import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("warm_python")

EXAMPLES = Path(__file__).parents[3] / "examples/python"

SCRIPT = """
    import multiprocessing, os, signal, sys, time
    import torch, torch.distributed as dist
    import lockstep.torch

    def main(rank, how, address):
        place = {"rank": rank, "world_size": 2, "init_method": address} if address else {}
        dist.init_process_group("lockstep", **place)
        if how == "again":
            dist.destroy_process_group()
            dist.init_process_group("lockstep", **place)
        if rank == 1 and how == "raise":
            raise ValueError("no such column")
        if rank == 1 and how == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if rank == 1 and how == "return":
            return
        try:
            if how == "deadlock":
                dist.recv(torch.ones(1), 1 - rank)
            if how == "backward":
                model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
                model(torch.ones(1)).backward() if rank else dist.barrier()
            if how == "tags":
                (dist.recv if rank else dist.send)(torch.ones(1), 1 - rank, tag=5 + rank)
            if how == "groups":
                dist.barrier([dist.new_group(), dist.new_group()][rank])
            dist.all_reduce(x := torch.ones(1))
        except lockstep.Error as error:
            print(f"rank {rank} caught {error.kind}: {error}", flush=True)
            raise
        time.sleep(rank / 2)  # Rank 0 leaves first.
        print(f"rank {rank} has {int(x)}", flush=True)

    if __name__ == "__main__":
        start, how = sys.argv[1:]
        address = f"file://{os.getcwd()}/store"
        if start == "spawn":
            torch.multiprocessing.spawn(main, (how, address), nprocs=2)
        elif start == "fork":
            fork = multiprocessing.get_context("fork")
            ranks = [fork.Process(target=main, args=(r, how, address)) for r in range(2)]
            [process.start() for process in ranks]
            [process.join() for process in ranks]
            sys.exit(any(process.exitcode for process in ranks))
        else:
            main(int(os.environ["RANK"]), how, None)
"""
STARTS = ["lockstep-run", "torchrun", "spawn", "fork"]


@pytest.fixture
def run(start):
    def run_script(way, how):
        return start(
            SCRIPT, way, how, launcher="python" if way in ("spawn", "fork") else way
        ).finish()

    return run_script


@pytest.mark.parametrize("way", STARTS)
def test_ranks_meet_twice_and_rank_0_leaves_first(run, way):
    status, output = run(way, "again")
    assert status == 0, output
    assert "rank 0 has 2" in output and "rank 1 has 2" in output


@pytest.mark.parametrize("way", STARTS)
def test_a_ranks_exception_is_the_jobs_failure(run, way):
    status, output = run(way, "raise")
    cause = "rank 1 raised ValueError at script.py:12: no such column"
    assert status != 0
    # The other two kill rank 0 as soon as they see rank 1's end.
    assert (
        f"rank 0 caught exception: {cause}" if way in ("lockstep-run", "fork") else cause
    ) in output


@pytest.mark.parametrize(
    ("way", "how", "report"),
    [
        ("lockstep-run", "kill", r"caught killed: rank 1 \(pid .*SIGKILL"),
        ("fork", "tags", r"(?s)caught deadlock.*to 1, tag 5\).*from 0, tag 6\).*the same tag"),
        ("fork", "groups", r"(?s)caught deadlock.*\{0, 1\} number 2.*\{0, 1\} number 3"),
        ("fork", "kill", r"caught vanished: rank 1 \(pid"),
        (
            "fork",
            "return",
            r"(?s)caught finished: rank 1 finished without calling all_reduce.*script.py:27",
        ),
        ("fork", "deadlock", r"(?s)caught deadlock: .*recv\(float32\[1\] from 1\) +script.py:19"),
        (
            "fork",
            "backward",
            r"(?s)RuntimeError: [^\n]*mismatch: .*all_reduce\(float32\[2\], sum\) +script.py:22",
        ),
    ],
)
def test_other_failures_are_named_too(run, way, how, report):
    status, output = run(way, how)
    assert status != 0
    assert re.search(report, output), output


JOIN = """
    import atexit, os, signal, sys, threading, time
    import torch, torch.distributed as dist
    import lockstep.torch

    dist.init_process_group("lockstep")
    rank = dist.get_rank()
"""


def test_a_script_saves_after_ctrl_c_and_leaves_while_it_handles_that(start):
    script = """
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(600)
    except KeyboardInterrupt:
        time.sleep(rank / 2)
        dist.barrier()
        dist.destroy_process_group()
        sys.stdout.write("saved\\n")
    """
    assert start(JOIN + script).finish() == (0, "saved\n" * 2)


def test_an_exit_with_a_text_is_named(start):
    status, output = start(JOIN + '    sys.exit("no file") if rank else dist.barrier()').finish()
    assert status != 0 and "no file" in output and "finished" not in output
    assert re.search(r"rank 1 .*exited with status 1", output)


def test_an_exit_handler_may_call_and_listeners_do_not_delay_the_exit(start):
    script = """
    def last_words():
        dist.all_reduce(x := torch.ones(2, 2).T, async_op=True).wait()
        sys.stdout.write(f"{x.sum():.0f}\\n")

    dist.all_reduce(torch.ones(2, 2).T, async_op=True)  # Python 3.12 starts no thread at its exit.
    atexit.register(last_words)
    unmatched = dist.irecv(torch.ones(1), 1 - rank, tag=1)
    threading.Thread(target=dist.recv, args=(torch.ones(1),), daemon=True).start()
    """
    assert start(JOIN + script).finish() == (0, "8\n" * 2)


def test_groups_and_jobs_come_and_go_without_a_leak(start):
    script = """
    store, counts = dist.group.WORLD.get_group_store(), []
    for cycle in range(8):
        dist.destroy_process_group()
        meeting = dist.PrefixStore(str(cycle), store)
        dist.init_process_group("lockstep", store=meeting, rank=rank, world_size=2)
        for _ in range(1 + cycle):
            dist.all_reduce(torch.ones(2, 2).T, group=(group := dist.new_group()), async_op=True)
            dist.destroy_process_group(group)
        counts.append([len(os.listdir(f"/proc/self/{kind}")) for kind in ("fd", "task")])
    # A thread may take a moment to end, but a leak would add one in each cycle.
    assert all(min(kind[-3:]) <= kind[1] + 1 for kind in zip(*counts)), counts
    """
    assert start(JOIN + script).finish() == (0, "")


@pytest.mark.parametrize("flags", [[], ["--mistake"]])
@pytest.mark.parametrize(
    ("name", "ranks", "lines", "report"),
    [
        (
            "gather",
            4,
            ["gathered [0, 1, 4, 9], whose sum is 14"],
            r"lockstep-run: rank \d raised ValueError at gather.py:\d+: Argument ``gather_list``",
        ),
        ("hello", None, [f"rank {r} of 4 has [[2.0, 2.0], [2.0, 2.0]]" for r in range(4)], None),
        ("send", 4, ["rank 2 got [0, 2, 4] and so on, up to 1999998"], None),
        (
            "master_worker",
            3,
            [f"rank {r} has 3" for r in range(3)],
            r"lockstep-run: rank 0.* master_worker.py:\d+: slots 0, 1, 2 of the output share",
        ),
        ("subgroups", 4, [f"rank {r} has 8 rows, and the gradient 0.75" for r in range(4)], None),
    ],
)
def test_an_example_runs_and_its_mistake_is_harmless_or_named(
    start, name, ranks, lines, report, flags
):
    launcher = "lockstep-run" if ranks else "python"
    status, output = start(EXAMPLES / f"{name}.py", *flags, launcher=launcher, ranks=ranks).finish()
    if flags and report:
        assert status == 1
        assert re.search(report, output), output
    else:
        assert (status, sorted(output.splitlines())) == (0, lines)


def test_a_pytorch_loop_has_one_digest_at_any_world_size(start):
    results = {
        start(EXAMPLES / "same_bits.py", ranks=ranks, LOCKSTEP_BACKEND=backend).finish()
        for ranks, backend in [(1, "shm"), (2, "gloo"), (3, "shm")]
    }
    [(status, output)] = results
    assert status == 0
    assert float(re.fullmatch(r"loss (\S+), digest \w{16}\n", output)[1]) < 0.3
