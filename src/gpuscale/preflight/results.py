"""The verdict of one check, whether it came from a spec, a probe or a host."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from gpuscale.model.codec import Json

Verdict = Literal["pass", "warn", "fail", "skipped"]
VERDICTS: tuple[Verdict, ...] = ("pass", "warn", "fail", "skipped")
NO_NODES = "the bundle holds no nodes"
"""The one reason for unknown nodes that Troubleshoot warns of, and does not fail on."""


class CheckError(Exception):
    """A check cannot be evaluated. That fails it, and leaves the others to run."""


class Result(NamedTuple):
    verdict: Verdict
    title: str
    message: str
    uri: str = ""
    strict: bool = False
    cause: str = ""
    """One of `why`'s, for a probe that stalled."""
    evidence: tuple[str, ...] = ()
    """What was measured."""
    notes: tuple[str, ...] = ()
    """Why the verdict may not mean what it seems to."""


def report(results: Sequence[Result]) -> Json:
    """Troubleshoot's shape, in which what is empty is left out."""
    shaped: dict[str, list[Json]] = {}
    for result in sorted(results, key=lambda each: VERDICTS.index(each.verdict)):
        entry = {name: value for name, value in result._asdict().items() if value or name == "message"}
        shaped.setdefault(entry.pop("verdict"), []).append(
            entry | ({"summary": result.message} if result.cause else {})
        )
    return shaped


def exit_status(results: Sequence[Result]) -> int:
    verdicts = {result.verdict for result in results}
    return 3 if "fail" in verdicts else 4 if "warn" in verdicts else 0
