"""The torch.distributed backend on a GPU. lockstep-run starts it on two ranks:

    torch_backend.py [CASES]

It reports every case, and goes on after one fails. So that the ranks stay in step, a case makes all
its calls before its first assertion.
"""

import copy
import os
import sys
import traceback
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import nn

import lockstep.torch  # noqa: F401

LENGTH = 1 << 20


def late_ones(late_ranks=(0, 1), cycles=200_000_000):
    """A call that is out of order with the current stream finds zeros."""
    x = torch.zeros(LENGTH, device="cuda")
    if dist.get_rank() in late_ranks:
        torch.cuda._sleep(cycles)
    return x.fill_(1)


def ones_that_rank_0_must_wait_for():
    return late_ones([1], cycles=2_000_000_000)  # About a second.


def all_are(x, value):
    return bool((x == value).all())


def cpu_tensors_leave_the_gpu_alone():
    dist.all_reduce(x := torch.ones(3))
    dist.barrier()
    assert all_are(x, 2) and dist.group.WORLD.members.backend == "shm+nccl"
    assert not any(map(torch._C._cuda_hasPrimaryContext, range(torch.cuda.device_count())))


def calls_are_in_order_with_the_current_stream():
    right = []
    for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):
        for is_async in (False, True):
            with torch.cuda.stream(stream):
                if work := dist.all_reduce(x := late_ones(), async_op=is_async):
                    work.wait()
                right.append(all_are(x, 2))
    assert all(right), right


def a_completed_work_can_be_read_on_any_stream():
    right = []
    # Lockstep reduces the first itself, and the others with the help of PyTorch's operations.
    for layout in (lambda x: x, lambda x: x[::2], lambda x: x.short()):
        with torch.cuda.stream(torch.cuda.Stream()):
            work = dist.all_reduce(x := layout(late_ones()), async_op=True)
        while not work.is_completed():
            pass
        right.append(all_are(x, 2))
    assert all(right), right


def a_dropped_work_protects_its_tensor():
    with torch.cuda.stream(torch.cuda.Stream()):
        dist.all_reduce(x := ones_that_rank_0_must_wait_for(), async_op=True)
        if dist.get_rank() == 0:
            del x
        for _ in range(2):  # Each call lets go of the earlier ones that have ended.
            dist.barrier(async_op=True).wait()
        next_owner = torch.full((LENGTH,), 7.0, device="cuda")
    torch.cuda.synchronize()
    assert all_are(next_owner, 7) and (dist.get_rank() == 0 or all_are(x, 2))


def computation_goes_on_until_a_future_is_waited_for():
    # The second round counts, since CUDA may wait for all work when it first loads a kernel.
    for make_ones in (late_ones, ones_that_rank_0_must_wait_for):
        work = dist.all_reduce(make_ones(), async_op=True)
        future = work.get_future().then(lambda summed: summed.value()[0].add_(1))
        torch.cuda.current_stream().synchronize()
        has_overlapped = not work.is_completed()
        is_right = all_are(future.wait(), 3)
    assert is_right
    assert has_overlapped or dist.get_rank() == 1


def messages_follow_the_stream_that_they_were_posted_on():
    peer, got = 1 - dist.get_rank(), torch.zeros(LENGTH, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        sending = dist.isend(late_ones(), peer)
    receiving = dist.irecv(got, peer)
    sending.wait()
    while not receiving.is_completed():
        pass
    with torch.cuda.stream(torch.cuda.Stream()):
        assert all_are(got, 1)


def expect_to_train_as_one_process_does(wrap):
    torch.manual_seed(0)
    start = nn.Sequential(nn.Linear(5, 600), nn.Tanh(), nn.Linear(600, 600), nn.Linear(600, 2))
    x, y = torch.randn(12, 5).to("cuda"), torch.randn(12, 2).to("cuda")

    def outputs(wrap, rows):
        model = wrap(copy.deepcopy(start).to("cuda"))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for _ in range(3):
            optimizer.zero_grad()
            nn.functional.mse_loss(model(x[rows]), y[rows]).backward()
            optimizer.step()
        return model(x).detach()

    together = outputs(wrap, slice(dist.get_rank(), None, 2))
    torch.testing.assert_close(together, outputs(lambda same: same, slice(None)), atol=1e-4, rtol=0)


def ddp_trains_as_one_process_does():
    expect_to_train_as_one_process_does(
        lambda model: nn.parallel.DistributedDataParallel(model, bucket_cap_mb=0.01)
    )


def fsdp_trains_as_one_process_does():
    from torch.distributed.fsdp import fully_shard

    mesh = dist.init_device_mesh("cuda", (2,))
    expect_to_train_as_one_process_does(lambda model: fully_shard(model, mesh=mesh))


CASES = [
    cpu_tensors_leave_the_gpu_alone,
    calls_are_in_order_with_the_current_stream,
    a_completed_work_can_be_read_on_any_stream,
    a_dropped_work_protects_its_tensor,
    computation_goes_on_until_a_future_is_waited_for,
    messages_follow_the_stream_that_they_were_posted_on,
    ddp_trains_as_one_process_does,
    fsdp_trains_as_one_process_does,
]


def passes(case):
    try:
        if case is not cpu_tensors_leave_the_gpu_alone:
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
            # The first call connects NCCL, and the CPU waits for that.
            dist.all_reduce(late_ones(cycles=1))
            torch.cuda.synchronize()
        case()
        verdict = "pass"
    except Exception:
        verdict = "FAIL"
        traceback.print_exc()
    print(f"{verdict} on rank {dist.get_rank()}: {case.__name__}", flush=True)
    return verdict == "pass"


def main():
    # Streams beyond this number share a queue of the GPU's, and then wait for each other.
    os.environ["CUDA_DEVICE_MAX_CONNECTIONS"] = "32"
    cases = [globals()[name] for name in sys.argv[1:]] or CASES
    dist.init_process_group("lockstep", timeout=timedelta(seconds=40))
    own_failures = [case.__name__ for case in cases if not passes(case)]
    dist.all_gather_object(by_rank := [None, None], own_failures)
    failures = sorted({name for names in by_rank for name in names})
    if dist.get_rank() == 0:
        summary = f"{len(cases) - len(failures)} of {len(cases)} cases pass"
        print(f"Found: PyTorch {torch.__version__}, {summary}", *failures, sep="; not ", flush=True)
    dist.destroy_process_group()
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
