"""run_page.py and check_pages.py fail on pages that are wrong, and say where.

python3 -B tests/docs/checkers_test.py BUILD
"""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent
BUILD = sys.argv.pop(1)


def block(language: str, *lines: str) -> str:
    return "\n".join([f"```{language}", *lines, "```", ""])


class WithPage(unittest.TestCase):
    def expect(self, status: int, message: str, text: str, script: str, *arguments: str) -> None:
        with tempfile.TemporaryDirectory() as folder:
            page = Path(folder, "page.md")
            page.write_text(text)
            command = [sys.executable, "-B", str(HERE / script), *arguments, str(page)]
            result = subprocess.run(command, capture_output=True, text=True, timeout=120)
        self.assertIn(message, result.stdout)
        self.assertEqual(result.returncode, status, result.stdout + result.stderr)


class RunPage(WithPage):
    def passes(self, text: str) -> None:
        self.expect(0, ": ok: ", text, "run_page.py", BUILD)

    def fails(self, text: str, message: str) -> None:
        self.expect(1, message, text, "run_page.py", BUILD)

    def test_a_failing_command_fails(self) -> None:
        self.fails(block("sh", "true", "false", "true"), "page.md:3: the command failed")
        self.fails(block("sh", "false | cat"), "status 1")
        self.fails(block("sh", "./dev run --no-such-flag"), "status 2")
        self.fails(block("console", "$ echo sorry; false", "..."), "status 1")
        self.fails(block("sh", "exit 0", "true"), "ended the shell")

    def test_wrong_output_fails(self) -> None:
        for shown in (["loss 0.6"], ["loss"], [], ["loss 0.5", "more"], ["...", "gain ..."]):
            self.fails(block("console", "$ echo loss 0.5", *shown), "page.md:2: the output differs")

    def test_dots_times_and_rates_match_other_text(self) -> None:
        command = "$ seq 3; echo pid 7 took 0.25 s at 1,200 samples/s"
        self.passes(block("console", command, "1", "...", "pid ... took 3 s at 9 samples/s"))

    def test_commands_share_a_shell_and_may_span_lines(self) -> None:
        first = block("sh", "word=\\", "hello", "cat >file <<END", "$word", "END")
        self.passes(first + block("console", "$ cat file; false", "hello", "$ echo $?", "1"))

    def test_training_is_shortened_only_where_no_output_is_shown(self) -> None:
        train = "./dev run --world-size 1 --hidden none --epochs 1 --json"
        short = block("sh", f"{train} | grep '\"steps\":3,'")
        self.passes(short + block("console", f"$ {train} 2>/dev/null", '{..."steps":71,...}'))

    def test_a_marked_block_is_left_out(self) -> None:
        self.passes("<!-- not run: it fails -->\n" + block("sh", "false") + block("sh", "true"))


class CheckPages(WithPage):
    def test_links(self) -> None:
        good = "# The `Trainer`, again\n[a](page.md#the-trainer-again) `x[i](y)`\n"
        self.expect(0, "", good, "check_pages.py", "links")
        for bad in ("[a](other.md)", "[a](#other)", "![a](a.svg)", '<img src="a.svg">'):
            self.expect(1, "page.md:3: there is no", good + bad, "check_pages.py", "links")

    def test_blocks(self) -> None:
        self.expect(0, "", "<!-- diagram -->\n" + block("text", "+--+"), "check_pages.py", "blocks")
        stray_mark = "<!-- diagram -->\n\n" + block("sh", "ls")
        for bad in (block("text", "out"), block("bash", "ls"), "Run:\n\n    ls\n", stray_mark):
            self.expect(1, "page.md:", bad, "check_pages.py", "blocks")

    def test_names_of_tests(self) -> None:
        with tempfile.TemporaryDirectory() as build:
            Path(build, "CTestTestfile.cmake").write_text("add_test(Package.install true)\n")
            for name, status, message in ("Package.install", 0, ""), ("Lost", 1, "no test Lost"):
                text = f"<!-- tested by {name} -->\n" + block("text", "out")
                self.expect(status, message, text, "check_pages.py", "tests", build)


if __name__ == "__main__":
    unittest.main()
