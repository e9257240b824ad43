"""torch.distributed on Lockstep. pytorch_suite.py has PyTorch's own tests of it."""

import copy

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import lockstep
import lockstep.torch
from lockstep.testing import assert_replicas_agree, on_ranks

pytestmark = pytest.mark.usefixtures("warm_python")

Op = dist.ReduceOp


def collectives_in_every_dtype_and_layout(rank, size):
    dtypes = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.float16]
    for dtype in [*dtypes, torch.bfloat16, torch.float32, torch.float64, torch.complex64]:
        for is_async in (False, True):
            values = [(torch.arange(6).view(2, 3) + r).to(dtype) for r in range(size)]
            wide = torch.zeros(3, 4, dtype=dtype)
            for x in (values[rank].clone(), wide[:, ::2].T.copy_(values[rank])):
                work = dist.all_reduce(x, async_op=is_async)
                assert not is_async or work.get_future().wait()[0].data_ptr() == x.data_ptr()
                assert torch.equal(x, sum(values))
            assert not wide[:, 1::2].any()
        dist.all_gather_into_tensor(out := torch.empty(3, 2 * size, dtype=dtype).T, values[rank])
        assert torch.equal(out, torch.cat(values))
        dist.reduce_scatter_tensor(x := torch.empty(2, 3, dtype=dtype), out)
        assert torch.equal(x, size * values[rank])

    for op, expected in {Op.SUM: [0, 1, 1], Op.MIN: [0, 0, 1], Op.BXOR: [0, 1, 1]}.items():
        dist.all_reduce(x := torch.tensor([False, rank == 0, True]), op)
        assert x.view(torch.uint8).tolist() == expected
    dist.all_reduce(x := torch.tensor(float(rank), requires_grad=True), Op.AVG)
    assert x == 1
    whole = torch.ones(size)
    dist.reduce_scatter_tensor(whole[rank : rank + 1], whole)
    assert whole[rank] == size
    dist.all_gather(parts := [torch.empty(n) for n in range(size)], torch.ones(rank))
    assert torch.cat(parts).tolist() == [1, 1, 1]
    dist.all_to_all(
        parts := list(torch.empty(size, 1)), list(torch.arange(3.0).view(size, 1) + rank)
    )
    assert torch.cat(parts).tolist() == [rank, rank + 1, rank + 2]
    dist.all_to_all_single(
        out := torch.empty(size * rank), torch.full((3,), float(rank)), [rank] * size, [0, 1, 2]
    )
    assert out.tolist() == [r for r in range(size) for _ in range(rank)]
    dist.all_gather_object(objects := [None] * size, {"rank": rank})
    assert objects == [{"rank": r} for r in range(size)]


def messages_in_any_order(rank, size):
    after, before = (rank + 1) % size, (rank - 1) % size
    for tag in (0, 7):
        for order in (1, -1):
            sent, got = (
                torch.full((1 << 20,), rank),
                torch.empty(1 << 20, 2, dtype=torch.long)[:, 0],
            )
            calls = [(dist.isend, sent, after), (dist.irecv, got, before)][::order]
            for work in [call(tensor, peer, tag=tag) for call, tensor, peer in calls]:
                work.wait()
            assert (got == before).all()
    peers = [(rank + step) % size for step in range(1, size)]
    got = {(peer, i): torch.empty(1) for peer in peers for i in range(2)}
    batch = [dist.P2POp(dist.isend, torch.tensor([10.0 * rank + i]), peer) for peer, i in got]
    batch += [dist.P2POp(dist.irecv, tensor, peer) for (peer, _), tensor in got.items()]
    for work in dist.batch_isend_irecv(batch):
        work.wait()
    assert all(tensor == 10 * peer + i for (peer, i), tensor in got.items())


def a_dropped_work_waits_for_nobody(rank, size):
    store, x = dist.distributed_c10d._get_default_store(), torch.ones(1)
    if rank > 0:
        store.wait(["went on"])
    dist.all_reduce(x, async_op=True)
    store.set("went on", "")
    dist.barrier()
    assert x == size
    # DDP's join() counts on this.
    (work := dist.all_reduce(x, async_op=True)).wait()
    assert work.get_future().done()


def beside_pytorchs_own_gloo(rank, size):
    dist.all_reduce(x := torch.ones(1), group=dist.new_group(backend="gloo"))
    dist.all_reduce(x)
    assert x == size * size


def wrappers_train_as_one_process_does(rank, size):
    from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.optim import ZeroRedundancyOptimizer
    from torch.distributed.tensor import parallel

    torch.manual_seed(0)
    start = nn.Sequential(nn.Linear(5, 6), nn.Tanh(), nn.Linear(6, 2))
    x, y = torch.randn(12, 5), torch.randn(12, 2)
    mesh, own = init_device_mesh("cpu", (size,)), slice(rank, None, size)

    def outputs(model, rows, make_optimizer=torch.optim.SGD):
        optimizer = make_optimizer(model.parameters(), lr=0.1, momentum=0.9)
        for _ in range(3):
            optimizer.zero_grad()
            nn.functional.mse_loss(model(x[rows]), y[rows]).backward()
            optimizer.step()
        return model(x).detach()

    def zero(parameters, **options):
        return ZeroRedundancyOptimizer(parameters, torch.optim.SGD, **options)

    def fresh():
        return copy.deepcopy(start)

    alone = outputs(fresh(), slice(None))
    torch.testing.assert_close(outputs(ddp := DistributedDataParallel(fresh()), own), alone)
    assert_replicas_agree(ddp)
    torch.testing.assert_close(outputs(DistributedDataParallel(fresh()), own, zero), alone)
    (halved := DistributedDataParallel(fresh())).register_comm_hook(None, fp16_compress_hook)
    torch.testing.assert_close(outputs(halved, own), alone, atol=1e-2, rtol=0)
    torch.testing.assert_close(outputs(fully_shard(fresh(), mesh=mesh), own), alone)
    with ddp.join(divide_by_initial_world_size=False):
        for _ in range(1 + rank):
            ddp(x).sum().backward()
    plan = {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
    torch.testing.assert_close(
        outputs(parallel.parallelize_module(fresh(), mesh, plan), slice(None)) + 0, alone
    )


@pytest.mark.parametrize("backend", ["shm", "gloo"])
def test_on_three_ranks(backend, monkeypatch):
    def body(world):
        dist.init_process_group("lockstep")
        for part in (
            collectives_in_every_dtype_and_layout,
            messages_in_any_order,
            a_dropped_work_waits_for_nobody,
            beside_pytorchs_own_gloo,
            wrappers_train_as_one_process_does,
        ):
            part(world.rank, world.size)
        world.barrier()

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    on_ranks(3, body, backend=backend, deadline=120)


def test_gradient_sync_has_the_gradient_of_the_whole_batch():
    def body(world):
        model = nn.ModuleDict({"used": nn.Linear(3, 1), "unused": nn.Linear(1, 1)})
        sync = lockstep.torch.GradientSync(model)
        assert_replicas_agree(model)
        x = torch.arange(15.0).view(5, 3)  # Fewer samples than micro-batches.
        loss = sync.backward(lambda rows: model.used(rows).square().mean(), x)
        expected = model.used(x).square().mean()
        assert loss == pytest.approx(expected.item())
        torch.testing.assert_close(
            model.used.weight.grad, torch.autograd.grad(expected, model.used.weight)[0]
        )
        assert model.unused.weight.grad is None
        model.used.bias.requires_grad_(False)
        loss = sync.backward(lambda rows: model.used(rows).square().sum(), x, divisor=10)
        assert loss == pytest.approx(expected.item() / 2)
        with pytest.raises(lockstep.Error, match="different batches"):
            sync.backward(model.used, x[world.rank :: 2])
        with pytest.raises(lockstep.Error, match="float32 on the CPU, but weight is torch.float64"):
            lockstep.torch.GradientSync(nn.Linear(1, 1).double())

    on_ranks(2, body)
