"""Reads a Markdown page: its fenced blocks, and the text around them."""

import re
from dataclasses import dataclass, field
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
SKIPPED = 77  # The exit status that ctest reports as a skipped test.

FENCE = re.compile(r"( *)(```+|~~~+) *(\S*)")
MARK = re.compile(r"<!-- (tested by \S.*|not run: \S.*|diagram) -->")


@dataclass
class Block:
    first_line: int
    language: str
    mark: str  # What the comment above the block says, or "" if there is none.
    lines: list[str] = field(default_factory=list)


@dataclass
class Page:
    path: Path
    blocks: list[Block]
    prose: str  # The page with its blocks blanked out, so that line numbers stay the same.

    def place(self, line: int) -> str:
        inside = self.path.is_relative_to(SOURCE)
        return f"{self.path.relative_to(SOURCE) if inside else self.path}:{line}"


def read_page(path: Path) -> Page:
    blocks: list[Block] = []
    prose: list[str] = []
    opening = None
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
        if opening is None:
            opening = FENCE.match(line)
            if opening:
                mark = MARK.fullmatch(prose[-1].strip()) if prose else None
                blocks.append(Block(number + 1, opening[3], mark[1] if mark else ""))
            prose.append("" if opening else line)
            continue
        prose.append("")
        if line.strip() == opening[2]:
            opening = None
        else:
            blocks[-1].lines.append(line.removeprefix(opening[1]))
    if opening:
        raise SystemExit(f"{path}:{blocks[-1].first_line - 1}: this block is never closed")
    return Page(path.resolve(), blocks, "\n".join(prose))
