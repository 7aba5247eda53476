"""An outcome's `when`."""

import operator
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gpuscale.model.quantity import NANO, Quantity, show_bytes, show_nano
from gpuscale.model.wording import listed
from gpuscale.preflight.candidates import Candidate, require_property
from gpuscale.preflight.results import CheckError

_OPERATORS: dict[str, Callable[[int, int], bool]] = {
    **dict.fromkeys(("=", "==", "==="), operator.eq),
    "<": operator.lt,
    ">": operator.gt,
    "<=": operator.le,
    ">=": operator.ge,
}
_FUNCTIONS = ("count", "countDistinct", "sum", "min", "max", "nodeCondition")


class Answer(NamedTuple):
    holds: bool
    measured: str = ""
    note: str = ""


def evaluate(when: str, nodes: Sequence[Candidate], resource_name: str = "") -> Answer:
    tokens = when.split()
    if not tokens:
        return Answer(True)
    if len(tokens) == 2:
        tokens.insert(0, "count()")
    if len(tokens) != 3:
        raise CheckError("write a function, an operator and a value with spaces between, as in `count() < 3`")
    call, sign, value = tokens
    found = re.fullmatch(r"(\w*)\((.*)\)", call)
    function, argument = found.groups() if found else ("count", "")
    if function not in _FUNCTIONS:
        raise CheckError(f"there is no function {function}; use one of {', '.join(_FUNCTIONS)}")
    if function in ("countDistinct", "nodeCondition") and not argument:
        raise CheckError(f"{function} needs a name between its parentheses")
    if function == "nodeCondition":
        return _node_condition(argument, sign, value, nodes)
    if sign not in _OPERATORS:
        raise CheckError(f"{sign} is no operator; use one of {' '.join(_OPERATORS)}, with a space on each side")
    if function in ("count", "countDistinct"):
        if not re.fullmatch("[-+]?[0-9]{1,18}", value):
            raise CheckError(f"{function} is compared with a whole number, not {value}")
        labels = {each.node.metadata.labels.get(argument) for each in nodes} - {None}
        count = sum(each.copies for each in nodes) if function == "count" else len(labels)
        note = "" if found else f"{call} has no function around it, so as in Troubleshoot it counts nodes"
        return Answer(_OPERATORS[sign](count, int(value)), f"{call if found else 'count()'} is {count}", note)
    return _compare_amounts(function, argument, sign, value, nodes, resource_name)


def _compare_amounts(
    function: str, argument: str, sign: str, value: str, nodes: Sequence[Candidate], resource_name: str
) -> Answer:
    try:
        wanted = Quantity(value).nano
    except ValueError as error:
        raise CheckError(str(error)) from None
    silent = [each.node.name for each in nodes if argument == "gpuMemory" and each.hides_memory]
    untold = f"neither labels nor devices tell the memory of the GPUs on {listed(silent)}" if silent else ""
    if silent and not any(each.amounts(argument, "") for each in nodes):
        raise CheckError(untold)
    actual = _aggregate(function, argument, nodes, resource_name)
    holds = _OPERATORS[sign](actual, wanted)
    # Those GPUs can only lower a min, and only raise a max or a sum.
    others = (1, min(wanted, actual)) if function == "min" else (max(wanted, actual), max(wanted, actual) + 1)
    if silent and any(_OPERATORS[sign](other, wanted) != holds for other in others):
        raise CheckError(f"{untold}, and the answer turns on it; a gpuVendor or gpuModel filter leaves them out")
    shown = show_bytes(actual // NANO) if re.search("(?i)memory|storage", argument) else show_nano(actual)
    return Answer(holds, f"{function}({argument}) is {shown}", untold and f"{untold}, which cannot change the answer")


def _aggregate(function: str, name: str, nodes: Sequence[Candidate], resource_name: str) -> int:
    require_property(name, resource_name)
    amounts = [pair for each in nodes for pair in each.amounts(name, resource_name)]
    if function == "sum":
        return sum(amount * times for amount, times in amounts)
    if not amounts:
        lacking = f"no matching node has {'a schedulable GPU' if name == 'gpuMemory' else resource_name}"
        raise CheckError(f"{function} has no value, since {lacking if nodes else 'no node passes the filters'}")
    return (min if function == "min" else max)(amount for amount, _ in amounts)


def _node_condition(name: str, sign: str, status: str, nodes: Sequence[Candidate]) -> Answer:
    if "=" not in sign:
        raise CheckError(f"nodeCondition is compared with ==, not {sign}")
    count = sum(
        each.copies for each in nodes if any((c.type, c.status) == (name, status) for c in each.node.status.conditions)
    )
    note = f"as in Troubleshoot, nodeCondition takes {sign} to mean ==" if sign.strip("=") else ""
    return Answer(count > 0, f"{name} is {status} on {count} of {sum(each.copies for each in nodes)} nodes", note)
