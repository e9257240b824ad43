"""Scripts that never import Lockstep get it from --replace-gloo, or by its name."""

import re
import sys

import pytest
from conftest import LAUNCHERS, LOCKSTEP_RUN

LAUNCHERS["replace-gloo"] = lambda n: [LOCKSTEP_RUN, "-n", str(n), "--replace-gloo", sys.executable]

# Put before each script. It prints which package has made the process group, and a digest.
SHOW = """
    import hashlib, torch, torch.distributed as dist

    def show(name, model):
        data = b"".join(each.detach().numpy().tobytes() for each in model.parameters())
        package = type(dist.group.WORLD).__module__.partition(".")[0]
        print(f"\\n{name} {dist.get_rank()} {hashlib.sha256(data).hexdigest()} on {package}")
"""

COMPILE = """
    import sys
    from torch.nn.parallel import DistributedDataParallel as DDP

    def average(gradient):
        gradient = gradient / dist.get_world_size()
        dist.all_reduce(gradient)
        return gradient.clamp(-1, 1)

    compiler, *ways = sys.argv[1:]
    dist.init_process_group("gloo")
    for way in ways:
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh())
        if way == "around":
            model = torch.compile(DDP(model), backend=compiler)
        if way == "inside":
            model = DDP(torch.compile(model, backend=compiler))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        torch.manual_seed(dist.get_rank())
        for _ in range(3):
            optimizer.zero_grad()
            model(torch.randn(2, 4)).sum().backward()
            if way == "collective":
                model[0].weight.grad = torch.compile(average, backend=compiler, fullgraph=True)(
                    model[0].weight.grad
                )
            optimizer.step()
        show(way, model)
    dist.destroy_process_group()
"""

PIPELINE = """
    import sys
    from torch.distributed import pipelining

    dist.init_process_group("gloo")
    rank, cpu = dist.get_rank(), torch.device("cpu")
    for name in sys.argv[1:]:
        is_single = name in ("GPipe", "1F1B")
        own = [rank] if is_single else [rank, 3 - rank] if "V" in name else [rank, rank + 2]
        torch.manual_seed(0)
        layers = [torch.nn.Linear(4, 4) for _ in range(2 * len(own))]
        stages = [pipelining.PipelineStage(layers[i], i, len(layers), cpu) for i in own]
        schedule = getattr(pipelining, "Schedule" + name)(
            stages[0] if is_single else stages, 4, loss_fn=torch.nn.functional.mse_loss
        )
        model = torch.nn.ModuleList(layers[i] for i in own)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for rows, target in torch.randn(2, 2, 8, 4):
            optimizer.zero_grad()
            schedule.step(*[rows] * (0 in own), target=target if len(layers) - 1 in own else None)
            assert all(each.grad.any() for each in model.parameters())
            optimizer.step()
        show(name, model)
    dist.destroy_process_group()
"""


def assert_same_as_on_gloo(start, script, names, *arguments, **environment):
    """`names` are what the script shows."""
    shown = {}
    for launcher, package in [("lockstep-run", "torch"), ("replace-gloo", "lockstep")]:
        status, output = start(SHOW + script, *arguments, launcher=launcher, **environment).finish()
        assert status == 0, output
        shown[package] = sorted(re.findall(rf"^(\w+) \d (\w+) on {package}$", output, re.M))
        assert [name for name, _ in shown[package]] == sorted(2 * names), output
    assert shown["lockstep"] == shown["torch"]


def test_ddp_under_the_compiler_and_a_looped_pipeline(start, warm_python):
    # A warm Python has imported PyTorch before the flag is set, so it takes this import.
    for script, arguments in [(COMPILE, ["eager", "around"]), (PIPELINE, ["LoopedBFS"])]:
        assert_same_as_on_gloo(
            start, "    import lockstep.torch" + script, arguments[-1:], *arguments
        )


def test_spawned_children_get_it_under_gloos_name_time_after_time(start):
    script = """
        import os, torch, torch.distributed as dist

        def main(rank, size, backend):
            dist.init_process_group(backend, rank=rank, world_size=size)
            dist.all_reduce(x := torch.ones(1))
            world = dist.group.WORLD
            if rank == 0:
                print(dist.get_backend(), world.name(), type(world).__module__[:8], int(x))

        if __name__ == "__main__":
            torch.multiprocessing.spawn(main, (2, "gloo"), nprocs=2)
            for backend in (None, "cpu:gloo"):
                torch.multiprocessing.start_processes(main, (1, backend), start_method="fork")
    """
    status, output = start(script, launcher="replace-gloo", ranks=1).finish()
    assert status == 0, output
    assert output.splitlines() == [
        "gloo gloo lockstep 2",
        "undefined gloo lockstep 1",
        "cpu:gloo gloo lockstep 1",
    ]


@pytest.mark.parametrize("launcher", ["python", "lockstep-run"])
def test_the_name_needs_no_import(start, launcher):
    script = """
        import os, sys, torch.distributed as dist

        print("imported" if "lockstep" in sys.modules else "not imported")
        port = os.getenv("MASTER_PORT")
        dist.init_process_group("lockstep", None if port else f"file://{os.getcwd()}/store",
                                rank=0, world_size=1)
        print(dist.get_backend())
        for line in open("/proc/net/tcp") if port else []:
            _, address, _, state, *_ = line.split()
            if address.endswith(f":{int(port):04X}") and state == "0A":
                print("listens at", address[:8])
    """
    expected = {
        "python": "not imported\nlockstep\n",
        "lockstep-run": "imported\nlockstep\nlistens at 0100007F\n",  # That is 127.0.0.1.
    }
    assert start(script, launcher=launcher, ranks=1).finish() == (0, expected[launcher])


def test_the_variable_replaces_gloo_with_no_launcher(start):
    script = """
        import torch.distributed as dist

        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        print(type(dist.group.WORLD).__module__[:8])
    """
    assert start(script, launcher="python", LOCKSTEP_REPLACE_GLOO="1").finish() == (0, "lockstep\n")


def test_a_users_sitecustomize_still_runs_and_a_missing_package_is_named(start, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("mine = 'mine'")
    (tmp_path / "torch.py").touch()
    script = "import sitecustomize; print(sitecustomize.mine); import torch"
    status, output = start(
        script, launcher="replace-gloo", ranks=1, PYTHONPATH=str(tmp_path)
    ).finish()
    assert status == 1
    assert "mine" in output.splitlines()
    assert "--replace-gloo needs Lockstep's Python package" in output
