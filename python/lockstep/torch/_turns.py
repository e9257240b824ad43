"""The order of one process group's calls.

Lockstep runs a group's calls in the order in which it gets them. But some need Python before or
after them, such as a copy or a future's callbacks. So that the script need not wait, the group's
own thread does that work, and later calls queue behind it. A call that a callback of DDP's hook
makes thus comes at the same place on every rank, whichever rank is faster.
"""

import threading
from collections.abc import Callable
from queue import SimpleQueue

from lockstep import _core


class Task:
    """Work for the group's thread. It has the methods of a Pending."""

    def __init__(self, work: Callable[[], object]) -> None:
        self._work: Callable[[], object] | None = work
        self._place = _core.users_place()
        self._ended = threading.Event()
        self._failure: BaseException | None = None

    def run(self) -> None:
        assert self._work is not None
        try:
            _core.call_for(self._place, self._work)
        except BaseException as error:
            self._failure = error
        self._work = None  # It holds the call's tensors.
        self._ended.set()

    def run_beside(self) -> None:
        """On a thread of its own, so that no call queues behind it."""
        threading.Thread(target=self.run, name="lockstep", daemon=False).start()

    def wait(self) -> None:
        self._ended.wait()
        if self._failure is not None:
            raise self._failure

    def ends_within(self, seconds: float) -> bool:
        return self._ended.wait(seconds)

    def done(self) -> bool:
        return self._ended.is_set()


class Turns:
    def __init__(self) -> None:
        self._tasks: SimpleQueue[Task | None] = SimpleQueue()
        self._latest: Task | None = None
        self._thread: threading.Thread | None = None

    def is_own_thread(self) -> bool:
        return self._thread is not None and threading.get_ident() == self._thread.ident

    def is_free(self) -> bool:
        """Whether the calling thread may give Lockstep a call now."""
        return self._latest is None or self._latest.done() or self.is_own_thread()

    def wait_until_free(self) -> None:
        if self._latest is not None and not self.is_free():
            self._latest._ended.wait()

    def defer(self, work: Callable[[], object]) -> Task:
        if self._thread is None:
            # A ThreadPoolExecutor would refuse the calls of a script's exit handlers.
            self._thread = threading.Thread(target=self._serve, name="lockstep", daemon=True)
            self._thread.start()
        self._latest = task = Task(work)
        self._tasks.put(task)
        return task

    def close(self) -> None:
        self.wait_until_free()
        self._tasks.put(None)

    def _serve(self) -> None:
        while task := self._tasks.get():
            task.run()
