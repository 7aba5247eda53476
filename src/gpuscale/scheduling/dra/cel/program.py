"""Compiling an expression once, and running it once for each distinct set of the values it reads."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from gpuscale.model.cache import BoundedCache
from gpuscale.model.codec import fingerprint
from gpuscale.model.dra import Attribute, Device
from gpuscale.scheduling.dra.cel import analysis, library, rewriting, syntax, values

MAX_LENGTH = 10 * 1024  # the API server's own limit
MAX_VALUE_SIZE = 1_000_000
_REMEMBERED = 20_000


class Failure(NamedTuple):
    message: str
    unknown: bool = False
    """Kubernetes may well have an answer, but gpuscale cannot work it out."""
    cut_off: bool = False
    compile_error: str = ""


class Program:
    def __init__(self, expression: str) -> None:
        self.failure: Failure | None = None
        """Why it does not compile."""
        self._results = BoundedCache[bytes, object](_REMEMBERED)
        self._keys: dict[str, tuple[str, ...]] = {}
        if len(expression.encode(errors="replace")) > MAX_LENGTH:
            self.failure = Failure(f"it is longer than the {MAX_LENGTH} bytes that Kubernetes allows")
            return
        tokens = rewriting.tokenize(expression)
        self._whole_device = rewriting.uses_whole_device(tokens)
        try:
            engine = library.environment(whole_device=self._whole_device)
            self._compiled = engine.compile(rewriting.rewrite(expression))
            self.result_type = self._compiled.return_type().name()
            tree = syntax.read_tree(self._compiled.serialize())
            self.reading = analysis.Reading(tree)
            if analysis.largest_value(tree) > MAX_VALUE_SIZE:
                self.failure = Failure(f"it could build a value of over {MAX_VALUE_SIZE:,} items, so it is not run")
        except (RuntimeError, ValueError, TypeError) as error:
            self.failure = _compile_failure(str(error), tokens)

    def reads(self, attribute: str) -> bool:
        return self.reading.everything or attribute.rpartition("/")[2] in self.reading.names

    def run(self, driver: str, device: Device, assumed: Mapping[str, Attribute] | None = None) -> object:
        """The value, or a Failure. `assumed` adds attributes that the device may turn out to have."""
        if self.failure:
            return self.failure
        attributes = {**assumed, **device.attributes} if assumed else device.attributes
        attributes = {name: value for name, value in attributes.items() if self.reads(name)}
        capacity = {name: held.value for name, held in device.capacity.items() if self.reads(name)}
        domains = sorted({name.partition("/")[0] for name in (*device.attributes, *device.capacity) if "/" in name})
        key = fingerprint((driver, device.allow_multiple_allocations, attributes, capacity, domains))
        if key not in self._results:
            self._results.keep(key, self._evaluate(driver, device, assumed or {}))
        return self._results[key]

    def test(self, driver: str, device: Device, assumed: Mapping[str, Attribute] | None = None) -> bool | Failure:
        result = self.run(driver, device, assumed)
        return result if isinstance(result, bool | Failure) else Failure(f"it gives {result!r}, not true or false")

    def _evaluate(self, driver: str, device: Device, assumed: Mapping[str, Attribute]) -> object:
        try:
            attributes = {k: values.attribute_value(v) for k, v in {**assumed, **device.attributes}.items()}
            capacity = {name: values.box_quantity(held.value.nano) for name, held in device.capacity.items()}
            fields = {
                "driver": driver,
                "allowMultipleAllocations": device.allow_multiple_allocations,
                "attributes": self._by_domain(driver, attributes),
                "capacity": self._by_domain(driver, capacity),
            }
            data = {"device": fields} if self._whole_device else {f"device.{k}": v for k, v in fields.items()}
            result = self._compiled.eval(data=data)
            if result.type().name() == "ERROR":
                return Failure(_plain(result.value()))
            return result.plain_value()
        except (RuntimeError, ValueError, TypeError) as error:
            if "Iteration budget" not in str(error):
                return Failure(_plain(str(error)))
        # It would spend as long on the next device, and the one after.
        self.failure = Failure("it was cut off after 10,000 iterations", unknown=True, cut_off=True)
        return self.failure

    def _by_domain(self, driver: str, flat: dict[str, Any]) -> dict[str, dict[str, Any]]:
        nested: dict[str, dict[str, Any]] = {domain: {} for domain in self.reading.indexed_domains}
        for name, value in flat.items():
            domain, _, identifier = name.rpartition("/")
            nested.setdefault(domain or driver, {})[identifier] = value
        return nested


@lru_cache(maxsize=4096)
def compile_expression(expression: str) -> Program:
    return Program(expression)


def selector_problem(expression: str) -> Failure | None:
    """What the API server would hold against this selector."""
    program = compile_expression(expression)
    if program.failure is None and program.result_type not in ("BOOL", "DYN"):
        return Failure(f"it gives a {program.result_type.lower()}, not true or false")
    return program.failure


def _compile_failure(message: str, tokens: list[str]) -> Failure:
    missing = sorted(library.UNMODELLED.intersection(tokens))
    if missing and re.search("undeclared reference|No overload found|Unimplemented", message):
        return Failure(f"it uses {missing[0]}, which gpuscale does not model", unknown=True)
    if "recursion" in message:
        return Failure("it is nested deeper than gpuscale's CEL engine allows", unknown=True)
    return Failure(f"it does not compile: {_plain(message)}", compile_error=_plain(message))


def _plain(message: str) -> str:
    """The engine's message, in the words that Kubernetes uses and without our own rewriting."""
    line = re.sub(r"^[A-Z_]+: (ERROR: <input>:\S+ )?| \[[A-Z_]+\]$| \(in container ''\)", "", message.split("\n")[0])
    line = re.sub(r'Key not found in map : "(.*)"', r"no such key: \1", line)
    line = line.replace("No matching overloads found : ", "no such overload: ")
    return line.replace("map(string, bytes)", "Quantity or Semver")[:300]
