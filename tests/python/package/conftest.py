import os
import shlex
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import lockstep

LOCKSTEP_RUN = Path(lockstep.__file__).parent / "bin/lockstep-run"
LAUNCHERS = {
    "python": lambda n: [sys.executable],
    "lockstep-run": lambda n: [LOCKSTEP_RUN, "-n", str(n), sys.executable],
    "torchrun": lambda n: [
        *(sys.executable, "-m", "torch.distributed.run", "--standalone"),
        *("--local-addr", "127.0.0.1", "--nproc-per-node", str(n)),
    ],
}


class Started(subprocess.Popen):
    def finish(self):
        """The exit status, and all that was printed."""
        output = self.communicate(timeout=120)[0]
        return self.returncode, output


@pytest.fixture(autouse=True, scope="session")
def own_home(tmp_path_factory):
    """Ranks that have no token keep their secret in the home folder."""
    os.environ["HOME"] = str(tmp_path_factory.mktemp("home"))


@pytest.fixture(scope="session")
def warm_executable(tmp_path_factory):
    folder = tmp_path_factory.mktemp("warm")
    program, path = str(Path(__file__).with_name("warm_python.py")), str(folder / "socket")
    caller = shlex.join([sys.executable, "-I", "-S", program, "call", path])
    (executable := folder / "python").write_text(f'#!/bin/sh\nexec {caller} "$@"\n')
    executable.chmod(0o755)
    with subprocess.Popen(
        [sys.executable, "-P", program, "serve", path],
        # PyTorch reads the first when it is imported. A script inherits the server's buffering.
        env={**os.environ, "OMP_NUM_THREADS": "1", "PYTHONUNBUFFERED": "1"},
        stdout=subprocess.PIPE,
    ) as server:
        try:
            assert server.stdout.readline() == b"ready\n"
            yield str(executable)
        finally:
            server.kill()


@pytest.fixture
def warm_python(warm_executable, monkeypatch):
    """Each Python that the test starts has PyTorch imported already. Its own children do not."""
    monkeypatch.setattr(sys, "executable", warm_executable)


@pytest.fixture
def start(tmp_path):
    """Starts a script, which is a path or a text, in a process group of its own."""
    started = []

    def start_script(script, *arguments, launcher="lockstep-run", ranks=2, **environment):
        if isinstance(script, str):
            text, script = script, tmp_path / "script.py"
            script.write_text(textwrap.dedent(text).removeprefix("\n"))
        started.append(
            Started(
                [*LAUNCHERS[launcher](ranks), script, *arguments],
                cwd=tmp_path,
                env={**os.environ, "GLOO_SOCKET_IFNAME": "lo", **environment},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                start_new_session=True,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        )
        return started[-1]

    yield start_script
    for process in started:
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.communicate()
