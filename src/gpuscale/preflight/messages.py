"""The part of Go's text/template that outcome messages use: variables, pipelines, `if`, and the common functions."""

import json
import math
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from gpuscale.model.wording import nearest
from gpuscale.preflight.results import CheckError

_ACTION = re.compile(r"\{\{(-\s)?(.*?)(\s-)?\}\}", re.DOTALL)
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|`[^`]*`|[()|]|[^\s()|]+')
_LONGEST = 16_384


class UnsupportedError(Exception):
    """Go may well render it."""


def _text(value: object) -> str:
    if isinstance(value, dict):
        raise UnsupportedError("it prints a whole selector or taint")
    return str(value).lower() if isinstance(value, bool) else str(value)


def _printf(form: str, *values: object) -> str:
    verbs = re.findall("%.?", form)
    if set(verbs) - {"%s", "%d", "%v", "%%"} or len(verbs) - verbs.count("%%") != len(values):
        raise UnsupportedError("its printf has other verbs than %s, %d and %v, or another number of values")
    return re.sub("%(.)", lambda verb: "%%" if verb[1] == "%" else "%s", form) % tuple(map(_text, values))


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("ne", "lt", "le", "gt", "ge")},
    "eq": lambda value, *others: value in others,
    "not": operator.not_,
    "and": lambda *values: next((value for value in values if not value), values[-1]),
    "or": lambda *values: next((value for value in values if value), values[-1]),
    "add": lambda *values: sum(map(int, values)),
    "sub": lambda a, b: int(a) - int(b),
    "mul": lambda *values: math.prod(map(int, values)),
    "int": int,
    "upper": str.upper,
    "lower": str.lower,
    "trim": str.strip,
    "toString": _text,
    "quote": lambda value: json.dumps(_text(value), ensure_ascii=False),
    "default": lambda fallback, value: value or fallback,
    "ternary": lambda yes, no, condition: yes if condition else no,
    "plural": lambda one, many, count: one if count == 1 else many,
    "index": lambda labels, key: labels.get(key, ""),
    "printf": _printf,
}


def render(template: str, variables: Mapping[str, Any]) -> str:
    if "{{" not in template:
        return template
    if len(template) > _LONGEST or template.count("(") > 100:
        raise UnsupportedError("it is too long")
    output = []
    blocks: list[tuple[bool, bool]] = []  # for each open `if`: whether this branch shows, and whether any has
    for text, tokens in _pieces(template):
        showing = all(shows for shows, _ in blocks)
        output.append(text * showing)
        match tokens:
            case []:
                pass
            case ["range" | "with" | "define" | "block" as word, *_]:
                raise UnsupportedError(f"it uses {word}")
            case ["if", *condition]:
                holds = showing and bool(_pipeline(condition, variables))
                blocks.append((holds, holds or not showing))
            case ["else" | "end" as word, *_] if not blocks:
                raise CheckError(f"it has an {word} with no if")
            case ["else", *condition]:
                done = blocks[-1][1]
                holds = not done and (not condition or bool(_pipeline(condition[1:], variables)))
                blocks[-1] = holds, done or holds
            case ["end"]:
                blocks.pop()
            case _ if showing:
                output.append(_text(_pipeline(tokens, variables)))
    if blocks:
        raise CheckError("it has an if with no end")
    return "".join(output)


def _pieces(template: str) -> Iterator[tuple[str, list[str]]]:
    """Each stretch of text, and the tokens of the action after it."""
    at, trim = 0, False
    for action in _ACTION.finditer(template):
        text = template[at : action.start()]
        text = text.lstrip() if trim else text
        yield text.rstrip() if action[1] else text, [] if action[2].startswith("/*") else _TOKEN.findall(action[2])
        at, trim = action.end(), bool(action[3])
    if "{{" in template[at:]:
        raise CheckError("it has a {{ with no }}")
    yield template[at:].lstrip() if trim else template[at:], []


def _pipeline(tokens: list[str], variables: Mapping[str, Any]) -> Any:
    commands: list[list[list[str]]] = [[]]  # each a list of operands, each a token or what is in parentheses
    depth = 0
    for token in tokens:
        if depth:
            commands[-1][-1].append(token)
        elif token == "|":
            commands.append([])
        else:
            commands[-1].append([token])
        depth += (token == "(") - (token == ")")
        if depth < 0:
            break
    if depth or not all(commands):
        raise CheckError("it has an action with a missing value or parenthesis")
    piped: list[Any] = []
    for first, *rest in commands:
        if first[0] in _FUNCTIONS:
            arguments = [*(_operand(each, variables) for each in rest), *piped]
            try:
                piped = [_FUNCTIONS[first[0]](*arguments)]
            except (TypeError, ValueError, AttributeError, IndexError):
                raise CheckError(f"{first[0]} cannot take these arguments") from None
        else:
            value = _operand(first, variables)
            if rest or piped:
                raise CheckError(f"{first[0]} is not a function")
            piped = [value]
    return piped[0]


def _operand(tokens: list[str], variables: Mapping[str, Any]) -> Any:
    token = tokens[0]
    if token == "(":
        return _pipeline(tokens[1:-1], variables)
    if token.startswith("`"):
        return token[1:-1]
    if re.fullmatch(r"\$?(\.\w+)+", token):
        value: Any = variables
        for name in token.split(".")[1:]:
            if not isinstance(value, Mapping) or name not in value:
                close = nearest(name, value, 0) if isinstance(value, Mapping) else None
                raise CheckError(f"there is no variable {token}" + (f"; the nearest is .{close}" if close else ""))
            value = value[name]
        return value
    if re.fullmatch(r'".*"|-?[0-9]{1,18}|true|false', token):
        try:
            return json.loads(token)
        except ValueError:
            pass
    raise UnsupportedError(f"it uses {token[:40]}")
