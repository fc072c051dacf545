"""What one check found."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    """The result of a check in plain words, and what to do next. A note is no fault."""

    check: str
    status: Literal["passed", "failed", "not checked", "note"]
    message: str
    advice: str = ""

    @staticmethod
    def judged(check: str, fault: str | None, all_well: str, advice: str = "") -> "Finding":
        """A failure if there is a `fault` to report, and otherwise a pass."""
        return (
            Finding(check, "failed", fault, advice) if fault else Finding(check, "passed", all_well)
        )

    def __str__(self) -> str:
        return f"{self.message} {self.advice}".strip()
