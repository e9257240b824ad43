"""What a check has found, as data and as text."""

import dataclasses
import json
import textwrap
from dataclasses import dataclass, field

KINDS = """replicas data order random weight scale clipping gradient schedule update resume
    evaluation""".split()


@dataclass
class Finding:
    kind: str
    place: str  # The user's file and line.
    what: str  # What was seen, with its figures.
    reason: str  # The likely reason, and the usual cure.
    step: int | None = None
    parameter: str | None = None

    @property
    def message(self) -> str:
        what = f"in step {self.step}, {self.what}" if self.step else self.what
        return f"{what[0].upper()}{what[1:]} ({self.place}). Likely reason: {self.reason}."


# A finding, or why the kind was not checked, or None if it is fine.
Verdict = Finding | str | None


@dataclass
class Report:
    steps: int  # How many were judged.
    findings: list[Finding] = field(default_factory=list)
    checked: list[str] = field(default_factory=list)  # Kinds that are fine or have a finding.
    not_checked: dict[str, str] = field(default_factory=dict)  # The reason for each other kind.

    @staticmethod
    def of(verdicts: dict[str, Verdict], steps: int) -> "Report":
        report = Report(steps)
        for kind in KINDS:
            if isinstance(verdict := verdicts[kind], str):
                report.not_checked[kind] = verdict
            else:
                report.checked.append(kind)
                report.findings += [verdict] if verdict else []
        return report

    def as_json(self) -> str:
        findings = [
            {key: getattr(f, key) for key in ("kind", "message", "place", "step", "parameter")}
            for f in self.findings
        ]
        return json.dumps(dataclasses.asdict(self) | {"findings": findings}, indent=2)

    def __str__(self) -> str:
        def paragraph(label: str, text: str) -> str:
            return textwrap.fill(
                printable(text),
                width=100,
                initial_indent=f"{label:13}",
                subsequent_indent=" " * 13,
                break_long_words=False,
                break_on_hyphens=False,
            )

        lines = [paragraph("FOUND", f"{f.kind}: {f.message}") for f in self.findings]
        if fine := [kind for kind in self.checked if all(f.kind != kind for f in self.findings)]:
            lines.append(paragraph("fine", f"{', '.join(fine)} (in {self.steps} steps)"))
        for reason in dict.fromkeys(self.not_checked.values()):
            kinds = ", ".join(kind for kind, why in self.not_checked.items() if why == reason)
            lines.append(paragraph("not checked", f"{kinds}: {reason}"))
        return "\n".join(lines)


def printable(text: str) -> str:
    """The user's names and output must not reach the terminal as commands."""
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)
