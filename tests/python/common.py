"""Each test here is a program that takes the trainer's path, and exits with 77 if it must skip."""

import importlib.util
import json
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PLANTS = ROOT / "tests/trainers/samples/plants.csv"


def need(*modules):
    missing = [name for name in modules if importlib.util.find_spec(name) is None]
    if missing:
        print(f"skipped: {sys.executable} lacks {', '.join(missing)}; ./dev python installs them")
        sys.exit(77)


def need_program(name):
    if found := shutil.which(name):
        return found
    print(f"skipped: {name} is not installed; ./dev viewers installs it")
    sys.exit(77)


def run_sample(page, phrase, **names):
    """Runs the Python sample of a manual's page that has the phrase, and returns its variables."""
    samples = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)
    [sample] = [sample for sample in samples if phrase in sample]
    exec(sample, names)
    return names


def edit(file, change):
    change(content := json.loads(file.read_text()) if file.exists() else {})
    file.write_text(json.dumps(content))


def trainer(flags):
    command = [sys.argv[1], *flags.split()]
    return subprocess.run(
        command, check=True, stdout=subprocess.PIPE, text=True, timeout=120
    ).stdout


def train(flags):
    return json.loads(trainer(f"{flags} --json"))


class WithFolder(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)


def main():
    unittest.main(argv=sys.argv[:1], verbosity=2)
