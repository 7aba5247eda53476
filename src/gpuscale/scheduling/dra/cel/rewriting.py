"""Edits to an expression's text that close the gaps between the engine and Kubernetes."""

import re

from gpuscale.scheduling.dra.cel.library import NOT_A_VERSION

_TOKEN = re.compile(
    r"""\s+|//[^\n]*
    |[bB]?[rR](?:'''.*?'''|\"\"\".*?\"\"\"|'[^'\n]*'|"[^"\n]*")
    |[bB]?(?:'''(?:\\.|[^\\])*?'''|\"\"\"(?:\\.|[^\\])*?\"\"\"|'(?:\\.|[^\\'\n])*'|"(?:\\.|[^\\"\n])*")
    |[0-9]+\.[0-9]+(?:[eE][+-]?[0-9]+)?|\w+|[=!<>]=|.""",
    re.VERBOSE | re.DOTALL,
)
_NUMBER = re.compile(r"[0-9]+(\.[0-9]+)?")


def tokenize(expression: str) -> list[str]:
    return [token for token in _TOKEN.findall(expression) if not token.isspace() and not token.startswith("//")]


def uses_whole_device(tokens: list[str]) -> bool:
    padded = ["", "", *tokens, "", "", ""]
    return any(
        token == "device"
        and padded[i - 1] != "."
        and (padded[i + 1] != "." or padded[i + 2] == "?" or (padded[i - 2] == "has" and padded[i + 3] == ")"))
        for i, token in enumerate(padded[:-3])
    )


def rewrite(expression: str) -> str:
    pieces: list[str] = _TOKEN.findall(expression)
    indexes = [i for i, piece in enumerate(pieces) if not piece.isspace() and not piece.startswith("//")]
    tokens = [*(pieces[i] for i in indexes), "", "", ""]
    closers: list[str] = []
    for i, place in enumerate(indexes):
        token = tokens[i]
        if token == "[":
            # A domain that the device lacks is an empty map, not an error.
            domain = i >= 3 and tokens[i - 3 : i - 1] == ["device", "."] and tokens[i - 1] in ("attributes", "capacity")
            plain = domain and tokens[i + 1] != "?"
            closers.append("].orValue({})" if plain else "]")
            pieces[place] = "[?" if plain else "["
        elif token == "]" and closers:
            pieces[place] = closers.pop()
        elif token == "==" and i >= 2 and _is_literal(tokens[i + 1]) and _reads_attribute(tokens, i):
            pieces[place] = f".{NOT_A_VERSION}() =="
        elif token in ("<", "<=", ">", ">=") and _NUMBER.fullmatch(tokens[i + 1]) and tokens[i + 2] != ".":
            # Kubernetes compares ints with doubles; the engine's type checker allows that only through dyn.
            pieces[indexes[i + 1]] = f"dyn({tokens[i + 1]})"
    return "".join(pieces)


def _is_literal(token: str) -> bool:
    return token[-1:] in ("'", '"') or token[:1].isdigit()


def _reads_attribute(tokens: list[str], end: int) -> bool:
    by_name = tokens[end - 2] == "." and tokens[end - 1].isidentifier() and tokens[end - 3] != "device"
    return by_name or (tokens[end - 1] == "]" and tokens[end - 2][-1:] in ("'", '"'))
