"""Who may join a job of PyTorch's, and where such a job listens."""

import socket
import textwrap

import pytest

pytestmark = pytest.mark.usefixtures("warm_python")

SUM = """
    import torch, torch.distributed as dist
    import lockstep.torch

    dist.init_process_group("lockstep")
    dist.all_reduce(x := torch.ones(1))
    print(f"rank {dist.get_rank()} has {int(x)}")
"""

LISTENERS = """
    import contextlib, os, socket, sys
    import torch.distributed as dist
    import lockstep.torch

    place = {"rank": int(os.environ["RANK"]), "world_size": 2}
    for _ in range(2):
        dist.init_process_group(sys.argv[1], os.path.expandvars(sys.argv[2]), **place)
        for fd in os.listdir("/proc/self/fd"):
            with contextlib.suppress(OSError), socket.fromfd(int(fd), socket.AF_INET6, 0) as end:
                if end.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                    address, port = end.getsockname()[:2]
                    print("store" if str(port) == os.environ["MASTER_PORT"] else "other", address)
        dist.barrier()
        dist.destroy_process_group()
        if sys.argv[1] == "gloo":
            break  # Its store ends with the group, so ranks would race to the next.
"""


def test_a_rank_without_the_token_is_refused_and_the_job_waits_for_its_own(start, tmp_path):
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(reserved.getsockname()[1])}
        (script := tmp_path / "sum.py").write_text(textwrap.dedent(SUM))

        def start_rank(rank, token):
            job = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "LOCKSTEP_TOKEN": token}
            return start(script, launcher="python", RANK=str(rank), **job, **place)

        first, stranger = start_rank(0, "ours"), start_rank(1, "")
        status, output = stranger.finish()
        assert status == 1
        assert "has another secret" in output and ".lockstep-secret" in output
        assert "rank 1 has 2" in start_rank(1, "ours").finish()[1]
        assert "rank 0 has 2" in first.finish()[1]


@pytest.mark.parametrize(
    ("backend", "method"), [("lockstep", "env://"), ("gloo", "tcp://localhost:$MASTER_PORT")]
)
def test_under_lockstep_run_pytorch_listens_on_loopback_only(start, backend, method):
    status, output = start(LISTENERS, backend, method, GLOO_SOCKET_IFNAME="").finish()
    assert status == 0, output
    found = {line for line in output.splitlines() if line.startswith(("store ", "other "))}
    assert found - {"other 127.0.0.1"} == {"store 127.0.0.1"}, output
