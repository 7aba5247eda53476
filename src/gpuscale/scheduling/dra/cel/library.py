"""The functions that Kubernetes adds to CEL."""

import importlib
import ipaddress
from collections.abc import Callable
from functools import cache
from itertools import pairwise
from typing import Any

from cel_expr_python import cel

from gpuscale.model.patterns import compile_pattern
from gpuscale.model.quantity import NANO, Quantity
from gpuscale.scheduling.dra.cel import values
from gpuscale.scheduling.dra.cel.values import Box

_T = cel.Type
_BOX = _T.Map(_T.STRING, _T.BYTES)
_LIST = _T.List(_T.DYN)
_SCALARS = (_T.STRING, _T.INT, _T.BOOL, _T.DOUBLE, _T.UINT)
_EXTENSIONS = """
extensions:
- {name: bindings}
- {name: optional}
- {name: sets}
- {name: two-var-comprehensions}
- {name: strings, version: 2}
- {name: lists, version: 2}
"""

NOT_A_VERSION = "notAVersion"
"""Inserted before `== literal`: Kubernetes fails there on a version, where the engine would answer false."""

UNMODELLED = frozenset(
    {"url", "isURL", "format", "validate", "transformMapEntry", "first", "last", "unwrap", "unwrapOpt"}
    | {"isCanonical", "isGlobalUnicast", "isLinkLocalUnicast", "isLinkLocalMulticast"}
)
"""Functions of Kubernetes that the engine lacks. A selector that needs one has an unknown answer."""


def _sign(left: Any, right: Any) -> int:
    return int(left > right) - int(left < right)


def _compare(left: Box, right: Box) -> int:
    if "semver" in left:
        return _sign(*(values.precedence(values.unbox_version(box)) for box in (left, right)))
    return _sign(values.unbox_quantity(left), values.unbox_quantity(right))


def _quantity(text: str) -> Box:
    if text != text.strip():
        raise ValueError(f"{text!r} is not a quantity")
    return values.box_quantity(Quantity(text).nano)


def _plus(sign: int) -> Callable[[Box, Box | int], Box]:
    def add(left: Box, right: Box | int) -> Box:
        amount = right * NANO if isinstance(right, int) else values.unbox_quantity(right)
        return values.box_quantity(values.unbox_quantity(left) + sign * amount)

    return add


def _as_integer(box: Box) -> int:
    whole, rest = divmod(values.unbox_quantity(box), NANO)
    if rest or abs(whole) >= 2**63:
        raise ValueError("cannot convert value to integer")
    return whole


def _semver(text: str, normalize: bool = False) -> Box:
    return values.box_version(values.normalize_version(text) if normalize else text)


def _succeeds(function: Callable[..., object]) -> Callable[..., bool]:
    def test(*arguments: object) -> bool:
        try:
            function(*arguments)
        except ValueError:
            return False
        return True

    return test


def _find_all(text: str, pattern: str, most: int = -1) -> list[str]:
    found = [match.group() for match in compile_pattern(pattern).finditer(text)]
    return found if most < 0 else found[:most]


def _index_of(items: list[Any], wanted: Any, *, last: bool = False) -> int:
    found = [i for i, item in enumerate(items) if item == wanted and isinstance(item, bool) == isinstance(wanted, bool)]
    return found[-1 if last else 0] if found else -1


def _includes(held: Any, wanted: Any) -> bool:
    return _index_of(held if isinstance(held, list) else [held], wanted) >= 0


def _not_a_version(value: Any) -> Any:
    if isinstance(value, dict) and "semver" in value:
        raise ValueError("no such overload: a version equals only a version, as in semver('8.0.0')")
    return value


def _ip(text: str) -> Box:
    address = ipaddress.ip_address(text)
    if "%" in text or getattr(address, "ipv4_mapped", None):
        raise ValueError(f"{text!r} is not a plain IP address")
    return {"ip": str(address).encode()}


def _cidr(text: str) -> Box:
    if not text.partition("/")[2].isdigit():
        raise ValueError(f"{text!r} has no prefix length")
    return {"cidr": str(ipaddress.ip_interface(text)).encode()}


def _address(value: Box | str) -> Any:
    return ipaddress.ip_interface(value if isinstance(value, str) else bytes(next(iter(value.values()))).decode())


def _contains_network(outer: Box, inner: Box | str) -> bool:
    wide, narrow = _address(outer).network, _address(inner).network
    return bool(wide.version == narrow.version and narrow.subnet_of(wide))


def _declarations() -> list[Any]:
    overloads: dict[str, list[Any]] = {}

    def declare(name: str, result: Any, parameters: list[Any], impl: Any, *, member: bool = True) -> None:
        known = overloads.setdefault(name, [])
        known.append(cel.Overload(f"kubernetes_{name}_{len(known)}", result, parameters, member, impl))

    for name, test, parse in (
        ("quantity", "isQuantity", _quantity),
        ("semver", "isSemver", _semver),
        ("ip", "isIP", _ip),
        ("cidr", "isCIDR", _cidr),
    ):
        for parameters in ([_T.STRING], [_T.STRING, _T.BOOL]) if name == "semver" else ([_T.STRING],):
            declare(name, _BOX, parameters, parse, member=False)
            declare(test, _T.BOOL, parameters, _succeeds(parse), member=False)
    declare("compareTo", _T.INT, [_BOX, _BOX], _compare)
    declare("isGreaterThan", _T.BOOL, [_BOX, _BOX], lambda a, b: _compare(a, b) > 0)
    declare("isLessThan", _T.BOOL, [_BOX, _BOX], lambda a, b: _compare(a, b) < 0)
    for other in (_BOX, _T.INT):
        declare("add", _BOX, [_BOX, other], _plus(1))
        declare("sub", _BOX, [_BOX, other], _plus(-1))
    declare("sign", _T.INT, [_BOX], lambda box: _sign(values.unbox_quantity(box), 0), member=False)
    declare("asInteger", _T.INT, [_BOX], _as_integer)
    declare("isInteger", _T.BOOL, [_BOX], _succeeds(_as_integer))
    declare("asApproximateFloat", _T.DOUBLE, [_BOX], lambda box: values.unbox_quantity(box) / NANO)
    for place, name in enumerate(("major", "minor", "patch")):
        declare(name, _T.INT, [_BOX], lambda box, place=place: values.unbox_version(box)[place])

    declare("find", _T.STRING, [_T.STRING] * 2, lambda text, pattern: "".join(_find_all(text, pattern, 1)))
    for parameters in ([_T.STRING] * 2, [_T.STRING, _T.STRING, _T.INT]):
        declare("findAll", _T.List(_T.STRING), parameters, _find_all)
    declare("isSorted", _T.BOOL, [_LIST], lambda items: all(a <= b for a, b in pairwise(items)))
    for name, fold in (("sum", sum), ("min", min), ("max", max)):
        declare(name, _T.DYN, [_LIST], fold)
    # A DYN parameter compiles but matches nothing at run time, so each type gets its own overload.
    for item in (*_SCALARS, _BOX):
        declare("indexOf", _T.INT, [_LIST, item], _index_of)
        declare("lastIndexOf", _T.INT, [_LIST, item], lambda items, wanted: _index_of(items, wanted, last=True))
        for holder in (*_SCALARS, _BOX, _LIST):
            declare("includes", _T.BOOL, [holder, item], _includes)
    for holder in (*_SCALARS, _BOX, _LIST):
        declare(NOT_A_VERSION, holder, [holder], _not_a_version)

    declare("family", _T.INT, [_BOX], lambda box: _address(box).version)
    declare("prefixLength", _T.INT, [_BOX], lambda box: _address(box).network.prefixlen)
    declare("ip", _BOX, [_BOX], lambda box: _ip(str(_address(box).ip)))
    declare("masked", _BOX, [_BOX], lambda box: _cidr(str(_address(box).network)))
    for name, quality in (("isUnspecified", "is_unspecified"), ("isLoopback", "is_loopback")):
        declare(name, _T.BOOL, [_BOX], lambda box, quality=quality: getattr(_address(box).ip, quality))
    for other in (_BOX, _T.STRING):
        declare("containsIP", _T.BOOL, [_BOX, other], _contains_network)
        declare("containsCIDR", _T.BOOL, [_BOX, other], _contains_network)
    return [cel.FunctionDecl(name, each) for name, each in overloads.items()]


class _NoMessages:
    def FindFileByName(self, name: str) -> None:
        raise KeyError(name)

    FindFileContainingSymbol = FindFileByName


def _message_pool() -> Any:
    """Selectors use no messages. Given no pool, the engine imports all of protobuf if that is installed; given one
    where protobuf is not, it aborts the process."""
    try:
        importlib.import_module("google.protobuf.message")
    except ImportError:
        return None
    return _NoMessages()


@cache
def environment(*, whole_device: bool) -> Any:
    """Typed fields catch the most mistakes. Only an expression that passes `device` around needs it as one value."""
    variables = {
        "device.driver": _T.STRING,
        "device.allowMultipleAllocations": _T.BOOL,
        "device.attributes": _T.Map(_T.STRING, _T.Map(_T.STRING, _T.DYN)),
        "device.capacity": _T.Map(_T.STRING, _T.Map(_T.STRING, _BOX)),
    }
    return cel.NewEnv(
        descriptor_pool=_message_pool(),
        config=cel.NewEnvConfigFromYaml(_EXTENSIONS),
        variables={"device": _T.Map(_T.STRING, _T.DYN)} if whole_device else variables,
        extensions=[cel.CelExtension("kubernetes", _declarations())],
    )
