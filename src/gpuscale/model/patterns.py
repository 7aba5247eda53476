"""Regular expressions as Kubernetes reads them, which match in linear time."""

from typing import Any


def compile_pattern(pattern: str) -> Any:
    """Raises re2.error, and logs nothing. The engine is imported here, since few commands need it."""
    import re2

    options = re2.Options()
    options.log_errors = False
    return re2.compile(pattern, options)


def matches_whole(pattern: str, text: str) -> bool:
    """One that is no regular expression matches nothing."""
    import re2

    try:
        return compile_pattern(pattern).fullmatch(text) is not None
    except re2.error:
        return False
