"""Small pieces of English that messages share."""

import re
from collections.abc import Iterable


def counted(count: float, noun: str, plural: str = "") -> str:
    return f"{count:g} {noun if count == 1 else plural or noun + 's'}"


def listed(items: Iterable[str], most: int = 3) -> str:
    """'a, b, c and 4 more'."""
    names = list(items)
    if len(names) > most + 1:
        names = [*names[:most], f"{len(names) - most} more"]
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else "".join(names)


def nearest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    from difflib import get_close_matches

    folded = {name.lower(): name for name in known}
    close = get_close_matches(word.lower()[:200], list(folded), 1, cutoff)
    return folded[close[0]] if close else None


def without_times(text: str) -> str:
    """A countdown or an age that has moved on is no news."""
    return re.sub(r"\b([0-9]+[dhms])+\b", "", text)
