"""The program of a rank that `run_job` starts. It takes the folder that holds its task."""

import gc
import importlib
import os
import pickle
import sys
import traceback
from pathlib import Path
from typing import Any


def be_a_rank(task: bytes) -> dict[str, Any]:
    # Only now is the test's sys.path in place, on which these are found.
    from lockstep import Job, _core

    body, backend, faults = pickle.loads(task)
    with Job(backend=backend) as job:
        try:
            _core.inject_faults(job.world, faults)
            result = body(job.world)
            calls = _core.calls_so_far(job.world)
            for fault in faults:
                # Such a test would prove nothing.
                if fault.rank == job.world.rank and fault.call > calls:
                    raise AssertionError(f"{fault} never came: this rank made {calls} calls")
        except BaseException as error:
            is_skip = type(error).__name__ == "Skipped"
            from_body = error.__traceback__.tb_next if error.__traceback__ else None
            return {
                "error": job.fail(error),
                "traceback": "".join(traceback.format_exception(type(error), error, from_body)),
                "skip": str(error) or "skipped on a rank" if is_skip else None,
            }
    return {"result": result}


def main() -> None:
    folder, rank = Path(sys.argv[1]), os.environ["LOCKSTEP_RANK"]
    for descriptor, ending in ((1, "out"), (2, "err")):
        with open(folder / f"{rank}.{ending}", "w") as file:
            os.dup2(file.fileno(), descriptor)
    sys.path[:], imports, task = pickle.loads((folder / "body").read_bytes())
    # PyTorch's modules are many and stay for good, so the collector need not search them.
    gc.disable()
    for name in imports:
        importlib.import_module(name)
    gc.freeze()
    gc.enable()
    outcome = importlib.import_module("cloudpickle").dumps(be_a_rank(task))
    (folder / f"{rank}.partial").write_bytes(outcome)
    (folder / f"{rank}.partial").rename(folder / f"{rank}.outcome")


if __name__ == "__main__":
    main()
