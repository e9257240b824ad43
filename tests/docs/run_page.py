#!/usr/bin/env python3
"""Runs the commands on a page of the manual, and compares what they print with the page.

    tests/docs/run_page.py BUILD PAGE...

An `sh` block holds commands, and each must succeed. To save time, the trainer stops after three
steps there (see trainer.sh).

A `console` block holds commands after `$ `, each followed by what it prints on standard output and
standard error. These run in full, and may fail if the page shows their message. In the output,
`...` stands for any text within a line, and a line of just `...` for any lines. Times, rates and
the width of gaps may differ.

A block is left out if it has one of the marks that check_pages.py describes.

One shell runs all the commands of a page, in a scratch folder (see scratch_folder.py).
"""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pages import SKIPPED, Block, Page, read_page
from scratch_folder import fill_scratch_folder

DEADLINE_SECONDS = 540  # For one page. Sanitizers make the programs many times slower.
NUMBER = r"\d(?:[\d,.]*\d)?"
TIME_OR_RATE = rf"(?<![\w.]){NUMBER}(?= ?(?:[nuµm]?s|seconds|\w+/s)\b)"


@dataclass
class Command:
    line: int
    text: str
    compares_output: bool
    expected: list[str] = field(default_factory=list)


def is_complete(text: str) -> bool:
    """Whether a shell would run this text, and not wait for another line."""
    if text.endswith("\\"):
        return False
    return not subprocess.run(["bash", "-n"], input=text.encode(), capture_output=True).stderr


def commands_of(page: Page, block: Block) -> Iterator[Command]:
    console = block.language == "console"
    command = None
    lines = enumerate(block.lines, block.first_line)
    for number, line in lines:
        if console and not line.startswith("$ "):
            if command is None:
                raise SystemExit(f"{page.place(number)}: a console block must begin with `$ `")
            command.expected.append(line)
        elif line.strip() and not line.startswith("#"):
            command = Command(number, line.removeprefix("$ "), compares_output=console)
            while not is_complete(command.text):
                following = next(lines, None)
                if following is None:
                    raise SystemExit(f"{page.place(number)}: the shell cannot parse this command")
                command.text += "\n" + following[1]
            yield command


def tidy(lines: list[str]) -> list[str]:
    """The lines with single spaces between their words, and no blank lines at either end."""
    return "\n".join(" ".join(line.split()) for line in lines).strip().splitlines()


def pattern_of(line: str) -> str:
    if line == "...":
        return r"(?:.*\n)*?"
    pieces = (map(re.escape, re.split(TIME_OR_RATE, piece)) for piece in line.split("..."))
    return ".*".join(NUMBER.join(piece) for piece in pieces) + r"\n"


def matches(expected: list[str], output: str) -> bool:
    pattern = "".join(map(pattern_of, tidy(expected)))
    return bool(re.fullmatch(pattern, "".join(line + "\n" for line in tidy(output.splitlines()))))


def script_of(commands: list[Command], results: Path) -> str:
    """Leaves each command's output and exit status in `results`, in files named after its line."""
    script = "set -o pipefail\nlast_status=0\n"
    for command in commands:
        result = shlex.quote(str(results / str(command.line)))
        script += (
            f"export MANUAL_SHORTENS_TRAINING={'' if command.compares_output else 'yes'}\n"
            "(exit $last_status)\n"  # So that a page can show `echo $?`.
            f"{{ {command.text}\n}} >{result}.output 2>&1\n"
            f"last_status=$?\necho $last_status >{result}.status\n"
        )
    return script


def run_script(script: Path, folder: Path) -> None:
    path = f"{folder}/build/bin{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "HOME": str(folder), "CUDA_VISIBLE_DEVICES": ""}
    shell = subprocess.Popen(
        ["bash", script],
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        with contextlib.suppress(subprocess.TimeoutExpired):
            shell.wait(DEADLINE_SECONDS)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
        shell.wait()


def fault_of(command: Command, status: int | None, output: str) -> str | None:
    if status is None:
        return "the command ended the shell, or did not finish in time"
    shows_message = any(line.strip(". ") for line in command.expected)
    if status != 0 and not shows_message:
        return f"the command failed with status {status}"
    if command.compares_output and not matches(command.expected, output):
        return "the output differs from the page"
    return None


def report(page: Page, commands: list[Command], results: Path) -> bool:
    """Prints how each command went, and returns whether all did what the page says."""
    passed = True
    for command in commands:
        status_file = results / f"{command.line}.status"
        status = int(status_file.read_text()) if status_file.exists() else None
        output = (results / f"{command.line}.output").read_text("utf-8", errors="replace")
        fault = fault_of(command, status, output)
        print(f"{page.place(command.line)}: {fault or 'ok'}: {command.text}")
        if fault:
            passed = False
            if command.compares_output:
                print("--- The page shows:", *command.expected, sep="\n")
            print("--- It printed:", output, sep="\n")
        if status is None:
            break
    return passed


def run_page(build: Path, page: Page) -> int:
    commands = [
        command
        for block in page.blocks
        if block.language in ("sh", "console") and not block.mark
        for command in commands_of(page, block)
    ]
    for command in commands:
        for data in re.findall(r"/usr/share/[\w/.-]+", command.text):
            if not Path(data).exists():
                print(f"{page.place(command.line)}: skipped, because {data} is not installed")
                return SKIPPED
    with tempfile.TemporaryDirectory() as temporary:
        results = Path(temporary)
        fill_scratch_folder(results / "scratch", build)
        (results / "page.sh").write_text(script_of(commands, results), "utf-8")
        run_script(results / "page.sh", results / "scratch")
        return 0 if report(page, commands, results) else 1


def main() -> int:
    if len(sys.argv) < 3 or not Path(sys.argv[1], "bin/trainer").exists():
        raise SystemExit(__doc__)
    build = Path(sys.argv[1]).resolve()
    statuses = [run_page(build, read_page(Path(page))) for page in sys.argv[2:]]
    return 1 if 1 in statuses else max(statuses)


if __name__ == "__main__":
    sys.exit(main())
