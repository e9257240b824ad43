"""Joining a job, and starting one."""

import os
import signal
import sys
from collections.abc import Callable
from typing import Self, TypeVar

from lockstep import _core, _endings, _places, _programs
from lockstep._error import Error

Result = TypeVar("Result")


class Job:
    """This process's part in a job that lockstep-run, torchrun, mpirun or srun started.

    Making one waits until every rank has joined. It lasts until `leave`, the end of its `with`
    block, or the end of the process. An exception that ends any of those fails the job, and the
    other ranks get its message.
    """

    _latest: "Job | None" = None

    def __init__(
        self,
        *,
        backend: str = "auto",
        timeout: float | None = None,
        _meeting: "_core.MeetingPoint | None" = None,
    ) -> None:
        if _meeting is None and not _core.was_launched():
            raise Error(
                "no launcher started this script. Use lockstep.run, or start it as: "
                f"lockstep-run -n 4 python {sys.argv[0]}",
                "input",
            )
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            _core.watch_for_ctrl_c()
        self.world = _core.join(backend, timeout, _meeting)
        os.environ.pop("LOCKSTEP_RANK", None)  # A program that this rank starts is not this rank.
        self._pid: int | None = os.getpid()
        self._before_leaving: list[Callable[[], None]] = []
        Job._latest = self
        _endings.watch(self.fail, self.leave)

    @staticmethod
    def current() -> "Job | None":
        """The job that this process is in."""
        job = Job._latest
        return job if job is not None and job._pid == os.getpid() else None

    def fail(self, cause: BaseException) -> Error | None:
        """Ends the job on every rank. Returns its failure, which is the first that any rank had."""
        if isinstance(cause, SystemExit):
            if not cause.code:
                return None
            cause = cause.__context__ or cause
        if Job.current() is not self:
            return None
        kind = cause.kind if isinstance(cause, Error) else "exception"
        if isinstance(cause, Error) and cause.ranks:
            return _core.fail(kind, str(cause))
        return _core.fail(kind, f"rank {self.world.rank} raised {_places.describe(cause)}")

    def leave(self) -> None:
        """Finishes the calls in flight. If an exception is passing, it fails the job first.

        Unless lockstep-run started the job, rank 0 then waits until the others have left too.
        """
        if Job.current() is not self:
            return
        if passing := sys.exception():
            self.fail(passing)
        try:
            for action in self._before_leaving:
                action()
        finally:
            self._pid = None
            _core.leave()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.leave()


def run(
    main: Callable[[_core.Group], Result],
    world_size: int | None = None,
    *,
    backend: str = "auto",
    timeout: float | None = None,
) -> Result:
    """Calls `main(world)` on every rank, and returns its result there.

    If no launcher started the script, this process becomes one, and starts the script again as
    `world_size` ranks. So the code before this call runs once more in each rank.
    """
    if _core.was_launched():
        with Job(backend=backend, timeout=timeout) as job:
            return main(job.world)
    if Job._latest is not None:
        raise Error("this rank has been in a job already; call lockstep.run once in a script")
    if hasattr(sys, "ps1") or sys.argv[0] in ("", "-"):
        raise Error(
            "lockstep.run needs a script that it can start again. In a notebook or at the prompt, "
            "use lockstep.testing.on_ranks"
        )
    flags = [] if world_size is None else ["--world-size", str(world_size)]
    _programs.become("lockstep-run", [*flags, sys.executable, *sys.orig_argv[1:]])
