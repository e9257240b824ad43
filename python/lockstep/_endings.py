"""The ways in which a Python process can end, so that its job learns how it did."""

import atexit
import multiprocessing.util
import sys
from collections.abc import Callable
from types import CodeType, TracebackType

Report = Callable[[BaseException], object]


def watch(report: Report, leave: Callable[[], None]) -> None:
    """Calls `report` with an exception that ends the process, and `leave` before it exits."""
    earlier_hook = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        earlier_hook(kind, error, trace)
        if not hasattr(sys, "ps1"):  # An interactive session goes on.
            report(error)

    sys.excepthook = hook
    atexit.register(leave)
    # A child of multiprocessing may run neither of those two.
    if multiprocessing.parent_process() is not None:
        multiprocessing.util.Finalize(None, leave, exitpriority=0)
        _watch_childs_function(report)


def _watch_childs_function(report: Report) -> None:
    """Python 3.11 needs none of this, since there `leave` runs while the exception passes."""
    monitoring = getattr(sys, "monitoring", None)
    if monitoring is None:
        return
    callers = ("multiprocessing/process.py", "multiprocessing/spawn.py")  # Python's and PyTorch's.
    target = sys._getframe()
    while target.f_back and not target.f_back.f_code.co_filename.endswith(callers):
        target = target.f_back

    def on_unwind(_code: CodeType, _offset: int, error: BaseException) -> None:
        if sys._getframe(1) is target:
            report(error)

    # Python keeps the other numbers for debuggers and profilers.
    for tool in (3, 4):
        if monitoring.get_tool(tool) is None:
            monitoring.use_tool_id(tool, "lockstep")
        if monitoring.get_tool(tool) == "lockstep":
            monitoring.register_callback(tool, monitoring.events.PY_UNWIND, on_unwind)
            monitoring.set_events(tool, monitoring.events.PY_UNWIND)
            return
