"""The package with NumPy alone."""

import os
import signal
import sys
import threading
import time

import numpy as np
import pytest

import lockstep
from lockstep.testing import Fault, assert_replicas_agree, on_ranks, ranks, run_job


@pytest.mark.parametrize("backend", ["shm", "gloo"])
@pytest.mark.parametrize("is_async", [False, True])
def test_every_collective(backend, is_async):
    def body(world):
        assert (world.backend, world.size) == (backend, 3)
        rank = world.rank

        def call(name, *arguments):
            pending = getattr(world, name)(*arguments, async_op=is_async)
            assert (pending is not None) == is_async
            if pending:
                pending.wait()
                assert pending.done()

        call("barrier")
        call("broadcast", x := np.array([rank, 7]), 2)
        assert x.tolist() == [2, 7]
        for op, total in {"sum": 9, "product": 24, "min": 2, "max": 4, "mean": 3}.items():
            for dtype in ("u1", "i1", "i4", "i8", "f2", "f4", "f8"):
                call("all_reduce", x := np.full((2, 1), rank + 2, dtype), op)
                assert x.tolist() == [[total], [total]]
        call("reduce", x := np.array(rank + 1.0), 1)
        assert x == (6 if rank == 1 else rank + 1)
        call("gather", np.array([rank]), (out := np.zeros(3, int)) if rank == 0 else None, 0)
        assert rank != 0 or out.tolist() == [0, 1, 2]
        call("scatter", np.arange(6).reshape(3, 2) if rank == 1 else None, x := np.zeros(2, int), 1)
        assert x.tolist() == [2 * rank, 2 * rank + 1]
        call("all_gather", np.array([rank * 1j]), out := np.zeros(3, complex))
        assert out.tolist() == [0, 1j, 2j]
        call("reduce_scatter", np.arange(3) * (rank + 1), x := np.zeros(1, int))
        assert x == 6 * rank
        call("all_to_all", np.arange(3, dtype="i2") + 10 * rank, out := np.zeros(3, "i2"))
        assert out.tolist() == [rank, 10 + rank, 20 + rank]

        def uneven():
            return [np.zeros(length) for length in range(3)]

        own, filled = np.full(rank, float(rank)), [[], [1], [2, 2]]
        call("gatherv", own, out := uneven(), 2)
        assert rank != 2 or [part.tolist() for part in out] == filled
        call("all_gatherv", own, out := uneven())
        assert [part.tolist() for part in out] == filled
        call("scatterv", out, x := np.zeros(rank), 0)
        assert x.tolist() == filled[rank]
        call("reduce_scatterv", out, x)
        assert x.tolist() == [3 * rank] * rank
        call("all_to_allv", [own] * 3, out := uneven())
        assert [part.tolist() for part in out] == filled

        call("send_recv", np.array(rank), (rank + 1) % 3, x := np.array(-1), (rank - 1) % 3)
        assert x == (rank - 1) % 3
        if rank > 0:
            call("send" if rank == 1 else "recv", x, 3 - rank)
            assert x == 0
        pair = world.subgroup([2, 0])
        assert (pair.is_member, pair.world_rank(0)) == (rank != 1, 2)
        assert world.split(rank % 2).size == (1 if rank == 1 else 2)

    on_ranks(3, body, backend=backend)


@pytest.mark.parametrize("backend", ["shm", "gloo"])
def test_an_independent_group_has_its_own_order_tags_and_timeout(backend):
    def body(world):
        own, hasty, peer = world.independent(), world.independent(), 1 - world.rank
        tagged = own.with_tag(7).recv(got := np.array(0), lockstep.ANY_RANK, async_op=True)
        calls = [(own, np.array(1)), (world, np.array(10))]
        started = [group.all_reduce(x, async_op=True) for group, x in calls[:: 1 - 2 * peer]]
        assert all(pending.ends_within(60) for pending in started)
        assert [x for _, x in calls] == [2, 20]

        own.send_recv(np.array(5), peer, untagged := np.array(0), peer)
        assert untagged == 5 and not tagged.ends_within(0.01)
        world.barrier()
        own.with_tag(7).send(np.array(6), peer)
        assert (tagged.source(), got) == (peer, 6)

        if world.rank == 0:
            with pytest.raises(lockstep.Error, match="timeout"):
                hasty.with_timeout(0.1).barrier()
        unmatched = own.recv(got, peer, async_op=True)
        own.close()
        assert unmatched.done()
        world.barrier()

    on_ranks(2, body, backend=backend)


@ranks(2)
def test_of_bools_a_sum_is_any_and_a_product_is_all(world):
    for op, expected in {"sum": [0, 1, 1], "product": [0, 0, 1]}.items():
        x = np.array([False, world.rank == 0, True])
        world.all_reduce(x, op)
        assert x.view(np.uint8).tolist() == expected


@ranks(2)
def test_an_array_that_would_need_a_copy_is_refused_and_the_group_stays_usable(world):
    locked = np.ones(2)
    locked.flags.writeable = False
    for bad, phrase in [
        ([1.0, 2.0], "this list"),
        (np.ones((2, 3)).T, "not contiguous"),
        (locked, "read-only"),
        (np.ones(2, ">f4"), "byte order"),
        (np.ones(2, "i2"), "a reduction takes only"),
        (np.array(["a"]), "array of numbers"),
    ]:
        with pytest.raises(lockstep.Error, match=phrase):
            world.all_reduce(bad)
    with pytest.raises(lockstep.Error, match="not 'avg'"):
        world.all_reduce(np.ones(1), "avg")
    with pytest.raises(lockstep.Error, match=r"test_group.py:\d+: slots 0, 1 of the output share"):
        world.all_gather(locked, [np.ones(2)] * 2)
    world.all_gather(locked, out := np.zeros((2, 2)))
    world.all_reduce(deep := np.ones((1, 2) * 4))
    assert (out.sum(), deep.sum()) == (4, 32)


@ranks(2)
def test_other_threads_run_during_a_wait_and_a_pending_keeps_its_array(world):
    if world.rank == 0:
        # Rank 1 comes to its own call only after it has this thread's signal.
        world.recv(pid := np.array(0), 1)
        threading.Timer(0.2, os.kill, (int(pid), signal.SIGUSR1)).start()
    else:
        woken = threading.Event()
        signal.signal(signal.SIGUSR1, lambda *_: woken.set())
        world.send(np.array(os.getpid()), 0)
        while not woken.is_set():
            time.sleep(0.01)
    world.barrier()
    pending = world.broadcast(x := np.full(1 << 20, world.rank + 5), 0, async_op=True)
    view, x = x[-1:], None
    pending.wait()
    assert view == 5


def test_a_mismatch_names_each_ranks_line():
    def body(world):
        if world.rank == 1:
            world.all_reduce(np.ones(5))
        world.all_reduce(np.ones(4))

    line = body.__code__.co_firstlineno
    outcome = run_job(3, body)
    assert (outcome.failure.kind, outcome.failure.ranks) == ("mismatch", [1])
    assert f"all_reduce(float64[5], sum)   test_group.py:{line + 2}" in str(outcome.failure)
    assert f"all_reduce(float64[4], sum)   test_group.py:{line + 3}" in str(outcome.failure)
    assert {str(rank.error) for rank in outcome.ranks} == {str(outcome.failure)}


def test_a_failed_assertion_is_shown_with_its_rank_and_its_values():
    def body(world):
        assert world.rank * 10 != 10
        world.barrier()

    with pytest.raises(
        AssertionError, match=r"(?s)rank 1 raised AssertionError at test_group.py.*1 \* 10"
    ):
        on_ranks(2, body)


@pytest.mark.parametrize(
    ("fault", "kind"), [(Fault.kill(1, 2), "killed"), (Fault.freeze(1, 2), "unresponsive")]
)
def test_an_injected_fault_is_blamed_on_its_rank(fault, kind):
    outcome = run_job(
        2, lambda world: [world.barrier() for _ in range(3)], faults=[fault], heartbeat_limit=3
    )
    assert (outcome.failure.kind, outcome.failure.ranks) == (kind, [1])


def test_a_delay_is_harmless_but_a_fault_that_never_comes_fails():
    assert on_ranks(
        2, lambda world: world.barrier() or world.rank, faults=[Fault.delay(0, 1, 0.1)]
    ) == [0, 1]
    with pytest.raises(AssertionError, match="never came"):
        on_ranks(2, lambda world: None, faults=[Fault.kill(0, 1)])


def test_a_job_ends_at_its_deadline(monkeypatch):
    monkeypatch.delenv("LOCKSTEP_TEST_PATIENCE", raising=False)
    assert "deadline of 1 s" in str(run_job(2, lambda world: time.sleep(600), deadline=1).failure)


def test_a_skip_on_one_rank_skips_the_test():
    with pytest.raises(pytest.skip.Exception, match="no GPU"):
        on_ranks(2, lambda world: pytest.skip("no GPU") if world.rank else world.barrier())


def test_a_value_that_cannot_be_sent_to_the_ranks_is_explained():
    lock = threading.Lock()
    with pytest.raises(lockstep.Error, match='fixture or parameter "held" cannot be sent'):
        ranks(2)(lambda world, size, held: None)(size=3, held=lock)
    with pytest.raises(lockstep.Error, match=r"the body uses cannot be sent.*_thread\.lock"):
        on_ranks(2, lambda world: lock.locked())


@pytest.mark.parametrize("name", ["b"])
@ranks(3)
def test_the_first_parameter_that_differs_is_named(name, world):
    assert_replicas_agree({"a": np.ones(3)})
    with pytest.raises(
        AssertionError, match=rf'2 of 3 .*"{name}" is the first.*\[0, 2\] and \[1\]'
    ):
        assert_replicas_agree(
            {"a": np.ones(3), "b": np.full(2, world.rank % 2), "c": np.array(world.rank)}
        )


def test_a_script_starts_its_own_ranks_and_needs_no_pytorch(start):
    script = """
        import sys
        import numpy as np
        import lockstep, lockstep.testing

        def main(world):
            world.all_reduce(x := np.array(world.rank))
            return x

        print(lockstep.run(main, 3), sys.argv[1:], "torch" in sys.modules)
    """
    assert start(script, "a b", launcher="python").finish() == (0, "3 ['a b'] False\n" * 3)


def test_a_second_run_is_refused_and_starts_no_ranks_of_ranks(start):
    script = """
        import lockstep
        for _ in range(2):
            lockstep.run(lambda world: print("ran"), 1)
    """
    status, output = start(script, launcher="python").finish()
    assert (status, output.count("ran\n")) == (1, 1)
    assert "call lockstep.run once" in output


def test_a_job_needs_a_launcher():
    with pytest.raises(lockstep.Error, match="no launcher"):
        lockstep.Job()


@pytest.mark.parametrize("ranks_waiting", ["0", "1"])
def test_ctrl_c_interrupts_a_wait(start, ranks_waiting):
    script = """
        import os, sys, time
        import lockstep

        world = lockstep.Job().world
        if world.rank != int(sys.argv[1]):
            time.sleep(600)
        print(os.getpid())
        try:
            world.barrier()
        except KeyboardInterrupt:
            print("interrupted")
    """
    job = start(script, ranks_waiting)
    pid = int(job.stdout.readline())
    time.sleep(0.5)
    os.kill(pid, signal.SIGINT)
    status, output = job.finish()
    assert status != 0
    assert "interrupted\n" in output
    assert f"rank {ranks_waiting} was interrupted by Ctrl-C" in output


def test_what_lockstep_run_sets_for_pytorch_does_not_make_a_ranks_child_a_rank(start):
    script = f"""
        import os, subprocess
        import lockstep

        job = lockstep.Job()
        child = "import lockstep; print(lockstep._core.was_launched(), end='')"
        launched = subprocess.check_output([{sys.executable!r}, "-c", child], text=True)
        print(*(os.environ[name] for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE")), launched)
    """
    assert sorted(start(script).finish()[1].splitlines()) == ["0 0 2 False", "1 1 2 False"]
