"""Finds the analyzers in what `check` is given: files, standard input, and Secrets or ConfigMaps."""

import base64
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gpuscale.cli.inputs import Inputs
from gpuscale.cli.output import warn
from gpuscale.model.codec import Json
from gpuscale.model.errors import InputError
from gpuscale.model.wording import nearest
from gpuscale.preflight.spec import Analyzer
from gpuscale.sources.documents import Document, documents_in
from gpuscale.sources.dumps import PathReader
from gpuscale.sources.text import clean

_GROUPS = ("troubleshoot.sh/", "troubleshoot.replicated.com/")
_KINDS = ("Preflight", "SupportBundle", "Analyzer", "HostPreflight")
_KEYS = ("preflight.yaml", "preflight-spec", "support-bundle-spec")
_IN_CLUSTER = re.compile(r"(secret|configmap)/([^/]+)/([^/]+)(?:/([^/]+))?")


class Spec(NamedTuple):
    origin: str
    document: Document


def read_analyzers(arguments: Sequence[str], inputs: Inputs) -> list[Analyzer]:
    analyzers: list[Analyzer] = []
    for argument in arguments:
        specs = list(_specs_at(argument, inputs))
        if not specs:
            name = "standard input" if argument == "-" else argument
            raise InputError(f"{name}: it holds no Preflight, SupportBundle or Analyzer of troubleshoot.sh")
        # A chart often ships both, and its SupportBundle is about an application that is already installed.
        has_preflight = any(spec.document.kind == "Preflight" for spec in specs)
        for spec in specs:
            aside = has_preflight and spec.document.kind == "SupportBundle"
            analyzers += _analyzers_of(spec, "it is in a SupportBundle, and a Preflight came with it" * aside)
    return analyzers


def _specs_at(argument: str, inputs: Inputs) -> Iterator[Spec]:
    if re.match(r"(https?|oci)://", argument):
        raise InputError(f"{argument}: gpuscale fetches no specs; download it, or pipe it to `gpuscale check -`")
    if (found := _IN_CLUSTER.fullmatch(argument)) and not os.path.exists(argument):
        from gpuscale.kube.client import path_of

        kind, namespace, name, key = found.groups()
        if inputs.dumps:
            raise InputError(f"{argument}: it names an object of the live cluster, which --from does not read")
        holder = inputs.client.find(path_of("v1", f"{kind}s", name, namespace))
        if holder is None:
            raise InputError(f"{argument}: there is no such file, and no such {kind} in the cluster")
        yield from _embedded(holder, [key] if key else list(holder.get("data") or ()), argument, lenient=not key)
        return
    for origin, documents in PathReader(warn).read(argument):
        for document in documents:
            if document.api_version == "v1" and document.kind in ("Secret", "ConfigMap"):
                yield from _embedded(
                    {**document.plain(), "kind": document.kind}, _KEYS, f"{origin}: {document.label()}"
                )
            elif _is_spec(document, origin):
                yield Spec(origin, document)


def _is_spec(document: Document, origin: str) -> bool:
    close = document.api_version.startswith(_GROUPS) and nearest(document.kind, _KINDS, 0.8)
    if close and close != document.kind:
        raise InputError(f"{origin}: {document.label()}: kind: unknown; the nearest is {close}")
    return bool(close)


def _embedded(holder: Json, keys: Iterable[str], origin: str, *, lenient: bool = False) -> Iterator[Spec]:
    """`lenient` passes over values that are no specs, without ever quoting them: they may be secret."""
    for key in keys:
        fields = (f for f in ("stringData", "data") if isinstance(holder.get(f), dict) and holder[f].get(key))
        if (field := next(fields, None)) is None:
            continue
        name, data = f"{origin}: {field}[{key}]", str(holder[field][key]).encode(errors="replace")
        if (holder["kind"], field) == ("Secret", "data"):
            try:
                data = base64.b64decode(b"".join(data.split()), validate=True)
            except ValueError:
                raise InputError(f"{name}: it is not base64; plain text goes under stringData") from None
        if not lenient or b"troubleshoot." in data:
            yield from (Spec(name, each) for each in documents_in(clean(data, name).data, name) if _is_spec(each, name))


def _analyzers_of(spec: Spec, passed_over: str) -> Iterator[Analyzer]:
    place, body = f"{spec.origin}: {spec.document.label()}", spec.document.plain().get("spec") or {}
    if not isinstance(body, dict):
        raise InputError(f"{place}: spec: it must be a mapping")
    for field, what in (("uri", "is not fetched"), ("uploadResultsTo", "is sent nothing")):
        if body.get(field):
            warn(f"{place}: spec.{field} {what}")
    for field in ("analyzers", "hostAnalyzers"):
        entries = body.get(field) or []
        if not isinstance(entries, list):
            raise InputError(f"{place}: spec.{field}: it must be a list")
        for i, entry in enumerate(entries):
            where = f"{place}: spec.{field}[{i}]"
            named = entry.items() if isinstance(entry, dict) else ()
            typed = [(str(name), each) for name, each in named if isinstance(each, dict)]
            if not typed or any(name in ("outcomes", "filters", "checkName") for name, _ in named):
                raise InputError(
                    f"{where}: it must name a type, such as nodeResources, with its fields indented under it"
                )
            yield from (Analyzer(name, each, where, passed_over) for name, each in typed)
