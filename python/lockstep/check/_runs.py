"""Runs the user's command with the recording in place, and ends it when it has shown enough."""

import contextlib
import os
import pickle
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from lockstep import _programs
from lockstep._error import Error
from lockstep.check import _guard
from lockstep.check._record import Record, Settings, read_records

# A frame of a traceback that is not the user's, and not the last one.
_LIBRARY_FRAME = (
    r'(?m)^.*File ".*(-packages|lockstep/check)/.*\n((\[rank\d+\]: )?    .*\n)*(?=.*File ")'
)
_EXTRA_SECONDS = 15  # For the steps that only look for a second epoch and an evaluation.


class ScriptFailed(Error):
    """A run has crashed, hung or taken no step. Some runs are not needed for a report."""


@dataclass
class Run:
    records: list[Record]
    output: str
    has_ended: bool  # By itself, and without an error.


class Runner:
    def __init__(self, home: Path, timeout: float, say: Callable[[str], None]) -> None:
        self.home, self.timeout, self.say = home, timeout, say
        self.hides_gpus = True

    def run(
        self,
        why: str,
        command: list[str],
        ranks: int | None,
        settings: Settings,
        keeps_files: bool = False,
    ) -> Run:
        """With `keeps_files`, the files that the script writes stay for the next run."""
        launcher = ["lockstep-run", "-n", str(ranks)] if ranks else []
        self.say(f"{why}: {shlex.join(launcher + command)}")
        folder = Path(tempfile.mkdtemp(dir=self.home))
        (folder / "settings").write_bytes(pickle.dumps(settings))
        launcher[:1] = [str(_programs.FOLDER / name) for name in launcher[:1]]
        trouble, has_ended = self.watch(launcher + command, folder, settings)
        if not keeps_files and _guard.undo(self.home):
            raise Error("the script has changed files that cannot be put back")
        records = read_records(folder)
        output = (folder / "output").read_text(errors="replace")
        steps = min((len(record.steps) for record in records), default=0)
        size = max((record.ranks[0][1] for record in records), default=1)
        if steps >= settings.steps and len(records) >= size:
            trouble = ""  # The short epochs after those steps may be the cause.
        elif not trouble and not (steps and len(records) >= size):
            trouble = "ended, but not every rank had taken a step (a backward pass, then an update)"
        if trouble and not ranks and re.search("RANK|MASTER_ADDR|WORLD_SIZE", output):
            trouble += ". If it expects a launcher, give -n"
        if not (folder / "hooked").exists():
            trouble = "ran no Python with the hooks. Start it with python, and keep PYTHONPATH"
        if trouble:
            lines = re.sub(_LIBRARY_FRAME, "", output).splitlines()
            tail = "".join(f"\n  {line}" for line in lines[-40:])
            raise ScriptFailed(
                f"the script {trouble}" + f". Its output ends with:{tail}" * bool(tail)
            )
        return Run(records, output, has_ended)

    def watch(self, command: list[str], folder: Path, settings: Settings) -> tuple[str, bool]:
        """What went wrong, if anything, and whether the command ended well by itself."""
        with open(folder / "output", "wb") as output:
            try:
                process = subprocess.Popen(
                    command,
                    env=self.environment(folder),
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
            except OSError as error:
                raise Error(f"cannot run {command[0]}: {error.strerror}") from None
        try:
            steps, deadline = 0, time.monotonic() + self.timeout
            while process.poll() is None:
                time.sleep(0.05)
                now = min((file.stat().st_size for file in folder.glob("*.steps")), default=0)
                if now >= settings.steps + settings.extra_steps:
                    return "", False
                if steps < now and steps < settings.steps:
                    patience = self.timeout if now < settings.steps else _EXTRA_SECONDS
                    steps, deadline = now, time.monotonic() + patience
                if time.monotonic() > deadline:
                    trouble = self.describe_hang(folder, steps) if steps < settings.steps else ""
                    return trouble, False
            status = process.returncode
            return f"failed with status {status}" if status else "", status == 0
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            _guard.end_processes(self.home)
            process.wait()

    def describe_hang(self, folder: Path, steps: int) -> str:
        (folder / "where").mkdir()
        time.sleep(1)
        places = ", ".join(f"{f.name} at {f.read_text()}" for f in sorted(folder.glob("where/*")))
        return (
            f"has taken no step for {self.timeout:g} s, in or after step {steps + 1}. If it is "
            f"slow and not stuck, raise --timeout.\nIt waits here: {places or 'outside Python'}"
        )

    def environment(self, folder: Path) -> dict[str, str]:
        hooks = _programs.FOLDER.resolve().parent / "share/lockstep/python"
        (self.home / "tmp").mkdir(exist_ok=True)
        return {
            **os.environ,
            **({"CUDA_VISIBLE_DEVICES": ""} if self.hides_gpus else {}),
            "LOCKSTEP_CHECK": str(folder),
            "PYTHONPATH": os.pathsep.join(filter(None, [str(hooks), os.getenv("PYTHONPATH")])),
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTHONUNBUFFERED": "1",
            "PYTHONHASHSEED": os.getenv("PYTHONHASHSEED", "0"),
            "GLOO_SOCKET_IFNAME": os.getenv("GLOO_SOCKET_IFNAME", "lo"),
            "OMP_NUM_THREADS": os.getenv("OMP_NUM_THREADS", "1"),
            "TMPDIR": str(self.home / "tmp"),
            "WANDB_MODE": "disabled",
        }


@contextlib.contextmanager
def runner(timeout: float, say: Callable[[str], None]) -> Iterator[Runner]:
    home = Path(tempfile.mkdtemp(prefix="lockstep-check-")).resolve()
    (home / "journal").mkdir()
    (home / "started").touch()
    # It cleans up when its input closes, so it does even if this process is killed.
    cleaner = [sys.executable, "-I", "-S", _guard.__file__, str(home)]
    with subprocess.Popen(cleaner, stdin=subprocess.PIPE, start_new_session=True) as process:
        try:
            yield Runner(home, timeout, say)
        finally:
            process.communicate()
