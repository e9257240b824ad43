"""Runs a function on real ranks. Each is a new Python, which runs _rank_side.py."""

import contextlib
import functools
import inspect
import io
import marshal
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import CodeType
from typing import Any, Literal

import cloudpickle

from lockstep import _programs
from lockstep._core import Group
from lockstep._error import Error

Body = Callable[[Group], Any]


@dataclass(frozen=True)
class Fault:
    """What happens to `rank` just before its `call`-th call on any group, counted from 1."""

    kind: Literal["kill", "freeze", "delay"]
    rank: int
    call: int
    seconds: float = 0

    @staticmethod
    def kill(rank: int, call: int) -> "Fault":
        return Fault("kill", rank, call)

    @staticmethod
    def freeze(rank: int, call: int) -> "Fault":
        """The job notices after its `heartbeat_limit`, so lower that."""
        return Fault("freeze", rank, call)

    @staticmethod
    def delay(rank: int, call: int, seconds: float) -> "Fault":
        return Fault("delay", rank, call, seconds)


@dataclass
class RankOutcome:
    result: Any = None  # What the function returned.
    error: Error | None = None  # The job's failure, if the rank lived to learn of it.
    traceback: str = ""  # Of the exception that left the function.
    skip: str | None = None  # The reason, if it called pytest.skip.
    out: str = ""
    err: str = ""


@dataclass
class JobOutcome:
    failure: Error | None  # The job's first cause.
    log: str  # What the launcher printed: warnings, and the failure.
    ranks: list[RankOutcome]


def run_job(
    world_size: int,
    body: Body,
    *,
    backend: str = "auto",
    deadline: float = 60,
    heartbeat_limit: float = 30,
    faults: Sequence[Fault] = (),
) -> JobOutcome:
    """Runs `body(world)` on every rank, and returns how the job ended without judging that.

    Ranks that still run after `deadline` seconds are ended, and the job fails.
    """
    for fault in faults:
        if not 0 <= fault.rank < world_size or fault.call < 1:
            raise Error(
                f"{fault} cannot come in a job of {world_size} ranks, whose calls count from 1"
            )
    deadline *= float(os.getenv("LOCKSTEP_TEST_PATIENCE") or 1)
    with tempfile.TemporaryDirectory(prefix="lockstep-") as name:
        folder = Path(name)
        task = (body, backend, list(faults))
        (folder / "body").write_bytes(_pickle_for_ranks(task, body, "a value that the body uses"))
        status, log = _launch(world_size, folder, deadline, heartbeat_limit)
        outcomes = [_outcome_of(folder, rank) for rank in range(world_size)]
    failure = next((rank.error for rank in outcomes if rank.error), None)
    if status is None:
        failure = Error(f"the job missed its deadline of {deadline:g} s", "stopped")
    elif status != 0 and failure is None:
        kind = "input" if status == 2 else "exited"
        failure = Error(log.removeprefix("lockstep-run: ").strip(), kind)
    return JobOutcome(failure, log, outcomes)


def on_ranks(world_size: int, body: Body, **options: Any) -> list[Any]:
    """Returns what `body(world)` returns on each rank. The options are those of `run_job`.

    If the job fails, this raises AssertionError, with its report and the guilty rank's traceback.
    """
    __tracebackhide__ = True
    outcome = run_job(world_size, body, **options)
    for rank in outcome.ranks:
        sys.stdout.write(rank.out)
        sys.stderr.write(rank.err)
    if skip := next((rank.skip for rank in outcome.ranks if rank.skip is not None), None):
        sys.modules["pytest"].skip(skip)
    if outcome.failure:
        raise AssertionError(describe_failure(outcome, outcome.failure))
    return [rank.result for rank in outcome.ranks]


def ranks(world_size: int, **options: Any) -> Callable[[Callable[..., Any]], Callable[..., None]]:
    """Makes a test run on every rank. It gets `world`, beside its fixtures and parameters."""

    def decorate(test: Callable[..., Any]) -> Callable[..., None]:
        signature = inspect.signature(test)
        others = [p for p in signature.parameters.values() if p.name != "world"]

        @functools.wraps(test)
        def on_every_rank(*args: Any, **kwargs: Any) -> None:
            __tracebackhide__ = True
            given = signature.replace(parameters=others).bind(*args, **kwargs).arguments
            for name, value in given.items():
                _pickle_for_ranks(value, test, f'the fixture or parameter "{name}"')

            @functools.wraps(test)
            def body(world: Group) -> None:
                test(**given, **({"world": world} if "world" in signature.parameters else {}))

            on_ranks(world_size, body, **options)

        on_every_rank.__signature__ = signature.replace(parameters=others)  # type: ignore[attr-defined]
        return on_every_rank

    return decorate


def describe_failure(outcome: JobOutcome, failure: Error) -> str:
    if failure.kind == "exception":
        return "\n\n".join([str(failure), *(outcome.ranks[i].traceback for i in failure.ranks)])
    # A rank that died before it joined has said why only on its standard error.
    errs = [rank.err for rank in outcome.ranks[:1] if not rank.error]
    return "\n".join([str(failure), *errs]).strip()


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        # cloudpickle would drop the name of the code's file, which reports need.
        if isinstance(value, CodeType):
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


def _pickle_for_ranks(value: object, function: object, what: str) -> bytes:
    """Pickles `value`, or raises an Error that calls it `what`.

    What it uses of `function`'s module is pickled too, because a rank could not import a test's
    module as pytest does, which also rewrites its asserts.
    """
    __tracebackhide__ = True
    module = inspect.getmodule(getattr(function, "func", function))
    with contextlib.ExitStack() as undo:
        if module is not None and not module.__name__.startswith("lockstep."):
            cloudpickle.register_pickle_by_value(module)
            undo.callback(cloudpickle.unregister_pickle_by_value, module)
        imports = [name for name in ("lockstep.torch",) if name in sys.modules]
        try:
            _Pickler(task := io.BytesIO()).dump(value)
        except Exception as error:
            raise Error(
                f"{what} cannot be sent to the ranks ({error}). Each rank is a new process, and "
                "gets a pickled copy. Create such a value in the code that the ranks run."
            ) from None
        return pickle.dumps((sys.path, imports, task.getvalue()))


def _launch(
    world_size: int, folder: Path, deadline: float, heartbeat_limit: float
) -> tuple[int | None, str]:
    """The launcher's exit status, or None after the deadline, and what it printed."""
    command = [str(_programs.FOLDER / "lockstep-run"), "-n", str(world_size), sys.executable]
    command += ["-P", str(Path(__file__).with_name("_rank_side.py")), str(folder)]
    environment = {"LOCKSTEP_HEARTBEAT_LIMIT": str(heartbeat_limit), **os.environ}
    with subprocess.Popen(
        command, env=environment, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, errors="replace"
    ) as launcher:
        try:
            log = launcher.communicate(timeout=deadline)[1]
            return launcher.returncode, log
        except subprocess.TimeoutExpired:
            launcher.terminate()
            return None, launcher.communicate()[1]
        finally:
            launcher.terminate()  # If it still runs, as after a Ctrl-C.


def _outcome_of(folder: Path, rank: int) -> RankOutcome:
    def read(ending: str) -> bytes:
        path = folder / f"{rank}.{ending}"
        return path.read_bytes() if path.exists() else b""

    outcome = RankOutcome(**pickle.loads(saved)) if (saved := read("outcome")) else RankOutcome()
    outcome.out, outcome.err = (read(ending).decode(errors="replace") for ending in ("out", "err"))
    return outcome
