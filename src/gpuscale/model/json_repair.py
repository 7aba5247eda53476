"""JSON that the API server passes on as it was given, and that the decoder refuses.

The server does not look inside fields such as `opaque.parameters` and `managedFields`. gpuscale reads none of them,
but cannot even skip one that is nested past the recursion limit or holds half of a character.
"""

import math
import re
from collections.abc import Callable
from typing import TypeVar

import msgspec

T = TypeVar("T")
Data = bytes | msgspec.Raw

_KEPT_LEVELS = 100
"""Far below the recursion limit, and far above any field that is read."""
# Neither pattern ever backtracks, so the time is linear whatever the input.
_NEXT_BRACKET = re.compile(rb'(?:[^"\[\]{}]++|"(?:[^"\\]++|\\.?)*+"?)*+(?:([\[{])|([\]}])|\Z)', re.DOTALL)
_ESCAPE = re.compile(rb"\\(?:\\|ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(ud[89a-f][0-9a-f]{2}))", re.IGNORECASE)


def decode_repaired(decode: Callable[[Data], T], data: Data) -> T:
    """Fixes only after a failure, so that other data costs nothing more."""
    try:
        return decode(data)
    except msgspec.ValidationError:
        raise
    except (RecursionError, UnicodeError, msgspec.DecodeError):
        return decode(repair_json(data))


def repair_json(data: Data) -> bytes:
    """Flattened, and with U+FFFD for what is not a character, as Go's decoder has it."""
    text = flatten(bytes(data)).decode(errors="replace").encode()
    return _ESCAPE.sub(lambda found: rb"\ufffd" if found[1] else found[0], text)


def flatten(data: bytes, deepest: float = math.inf) -> bytes:
    """Empties each array and object below the levels that are kept. Raises RecursionError past `deepest`."""
    parts, depth, start = [], 0, 0
    for found in _NEXT_BRACKET.finditer(data):
        if found.lastindex == 1:
            depth += 1
            if depth == _KEPT_LEVELS:
                parts.append(data[start : found.end()])
                start = len(data)
            elif depth > deepest:
                raise RecursionError
        elif found.lastindex == 2:
            if depth == _KEPT_LEVELS:
                start = found.end() - 1
            depth -= 1
    return b"".join((*parts, data[start:]))
