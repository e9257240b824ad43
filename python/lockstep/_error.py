from collections.abc import Sequence


class Error(RuntimeError):
    """Every failure in Lockstep. Its text is a whole report, written for a person.

    `kind` is a word such as "mismatch" or "deadlock". `ranks` are the ranks at fault, if any are.
    """

    __module__ = "lockstep"

    def __init__(self, message: str, kind: str = "argument", ranks: Sequence[int] = ()) -> None:
        super().__init__(message)
        self.kind = kind
        self.ranks = list(ranks)
