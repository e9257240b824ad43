"""lockstep-check as a call in a test."""

import os
from collections.abc import Sequence
from typing import Any

from lockstep.check._check import check
from lockstep.check._report import Report


def check_script(command: Sequence[str | os.PathLike[str]], **options: Any) -> Report:
    """Raises AssertionError with the report if lockstep-check finds a bug in the command.

    The options are `ranks`, `steps`, `timeout`, `alone_args`, `stop_args` and `resume_args`. If the
    script cannot be run, this raises lockstep.Error.
    """
    __tracebackhide__ = True
    report = check(command, **options)
    if report.findings:
        raise AssertionError(f"lockstep-check has found a bug:\n{report}")
    return report
