"""The nodeResources analyzer, as a spec writes it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from gpuscale.model.codec import convert
from gpuscale.model.errors import InputError
from gpuscale.model.meta import Requirement, Struct, Taint
from gpuscale.model.wording import nearest
from gpuscale.preflight.results import CheckError, Verdict

NODE_RESOURCES = "nodeResources"
_TRUE, _FALSE = ("1", "t", "T", "true", "True", "TRUE"), ("", "0", "f", "F", "false", "False", "FALSE")


class Selector(Struct, frozen=True):
    match_label: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()
    match_labels: dict[str, str] = {}
    """Not a field of Troubleshoot's, and ignored as it is there."""


class Filters(Struct, frozen=True):
    """Amounts stay text, since messages echo them."""

    resource_name: str = ""
    resource_capacity: str = ""
    resource_allocatable: str = ""
    selector: Selector | None = None
    taint: Taint | None = None
    cpu_architecture: str = ""
    cpu_capacity: str = ""
    cpu_allocatable: str = ""
    memory_capacity: str = ""
    memory_allocatable: str = ""
    pod_capacity: str = ""
    pod_allocatable: str = ""
    ephemeral_storage_capacity: str = ""
    ephemeral_storage_allocatable: str = ""
    gpu_capacity: str = ""
    gpu_allocatable: str = ""
    gpu_free: str = ""
    gpu_memory: str = ""
    gpu_vendor: str = ""
    gpu_model: str = ""
    gpu_driver_version: str = ""
    gpu_compute_capability: str = ""

    def written(self) -> dict[str, Any]:
        """Each field under its name in a spec."""
        names = zip(self.__struct_encode_fields__, self.__struct_fields__, strict=True)
        return {spelt: getattr(self, name) for spelt, name in names}


class Outcome(Struct, frozen=True):
    when: str = ""
    message: str = ""
    uri: str = ""


def ignored_fields(written: object, known: Sequence[str], path: str = "") -> list[str]:
    return [
        f"the field {path}{field} is ignored; the nearest known one is {nearest(str(field), known, 0)}"
        for field in (written if isinstance(written, dict) else ())
        if field not in known
    ]


class Analyzer(NamedTuple):
    """One entry of `spec.analyzers`, still undecoded, so that a fault in it fails that check alone."""

    type: str
    body: dict[str, Any]
    place: str
    """The file, object and field."""
    passed_over: str = ""
    """Why it is not run, whatever it says."""

    @property
    def title(self) -> str:
        return str(self.body.get("checkName") or ("Node Resources" if self.type == NODE_RESOURCES else self.type))

    @property
    def strict(self) -> bool:
        return str(self.body.get("strict")) in _TRUE

    def switch(self, field: str) -> bool:
        """Troubleshoot takes a boolean, or text as Go spells one."""
        value = self.body.get(field)
        if value is not None and str(value) not in _TRUE + _FALSE:
            raise CheckError(f"{field}: {str(value)[:60]!r} is not true or false")
        return str(value) in _TRUE

    def filters(self) -> Filters | None:
        """An unknown filter is refused: ignoring it would let too many nodes through."""
        written = self.body.get("filters")
        if isinstance(written, dict):
            # An unquoted 1.5 or 8.6 loses nothing, but the driver 535.10 would become 535.1.
            written = {k: str(v) if isinstance(v, float) and k != "gpuDriverVersion" else v for k, v in written.items()}
        try:
            return None if written is None else convert(written, Filters, strict=True)
        except InputError as error:
            raise CheckError(f"filters: {error}") from None

    def outcomes(self, notes: list[str]) -> list[tuple[Verdict, Outcome]]:
        """Of an entry with several verdicts, only the gravest counts."""
        written, outcomes = self.body.get("outcomes"), []
        if not isinstance(written, list) or not written:
            raise CheckError("outcomes: a list with at least one entry is needed")
        verdicts: tuple[Verdict, ...] = ("fail", "warn", "pass")
        for i, entry in enumerate(written):
            verdict = next((v for v in verdicts if isinstance(entry, dict) and entry.get(v) is not None), None)
            if verdict is None:
                raise CheckError(f"outcomes[{i}]: it needs fail, warn or pass, with when and message indented under it")
            notes += ignored_fields(entry, verdicts, f"outcomes[{i}].")
            notes += ignored_fields(entry[verdict], Outcome.__struct_fields__, f"outcomes[{i}].{verdict}.")
            try:
                outcomes.append((verdict, convert(entry[verdict], Outcome)))
            except InputError as error:
                raise CheckError(f"outcomes[{i}].{verdict}: {error}") from None
        return outcomes

    @property
    def mentions_gpus(self) -> bool:
        """Whether more than the nodes must be read for it."""
        try:
            named = [name for name, value in (self.filters() or Filters()).written().items() if value]
            whens = [outcome.when for _, outcome in self.outcomes([])]
        except CheckError:
            return False
        return any(name.startswith("gpu") for name in named) or any("(gpu" in when for when in whens)
