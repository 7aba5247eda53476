"""Finds the pod specs in a manifest, and holds their tolerations, selectors and claims to the API server's rules."""

from collections.abc import Iterator
from typing import Any

from gpuscale.lint.findings import Manifest, Problem, entries, mapping
from gpuscale.lint.resources import resource_problems
from gpuscale.model.codec import Json
from gpuscale.model.meta import TAINT_EFFECTS
from gpuscale.model.pod_sets.podless import PATTERN_GROUPS

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_INLINE = {
    "ServingRuntime": ("spec", "spec.workerSpec"),
    "ClusterServingRuntime": ("spec", "spec.workerSpec"),
    "LLMInferenceServiceConfig": ("spec.template", "spec.worker", "spec.prefill.template", "spec.prefill.worker"),
}


def pod_specs_in(manifest: Manifest) -> Iterator[tuple[str, Json]]:
    """Each with its field: in a Pod, a Deployment, a CronJob, a PyTorchJob, a policy's headroom and the like."""
    if (manifest.api_version, manifest.kind) == ("v1", "Pod"):
        yield "spec", mapping(manifest.data, "spec")
    elif manifest.kind in _INLINE:
        yield from ((at, spec) for at in _INLINE[manifest.kind] if (spec := mapping(manifest.data, *at.split("."))))
    elif not manifest.api_version.rpartition("/")[0].endswith(PATTERN_GROUPS):
        yield from _search(manifest.data, "")


def _search(data: Any, path: str) -> Iterator[tuple[str, Json]]:
    if isinstance(data, list):
        for i, item in enumerate(data):
            yield from _search(item, f"{path}[{i}]")
    elif isinstance(data, dict):
        for name, value in data.items():
            where = f"{path}.{name}" if path else str(name)
            templated = name == "podSpec" or (name == "spec" and path.endswith(("template", "Template")))
            if templated and "containers" in mapping(value):
                yield where, value
            elif name not in ("status", "metadata"):
                yield from _search(value, where)


def pod_problems(spec: Json, path: str) -> Iterator[Problem]:
    yield from resource_problems(spec, path)
    for where, toleration in entries(spec, "tolerations", path):
        yield from _toleration_problems(toleration, where)
    nodes, at = mapping(spec, "affinity", "nodeAffinity"), f"{path}.affinity.nodeAffinity"
    terms = list(entries(mapping(nodes, _REQUIRED), "nodeSelectorTerms", f"{at}.{_REQUIRED}"))
    terms += [(f"{where}.preference", mapping(each, "preference")) for where, each in entries(nodes, _PREFERRED, at)]
    for term_path, term in terms:
        for where, requirement in entries(term, "matchExpressions", term_path):
            yield from _requirement_problems(requirement, where)
    yield from _claim_problems(spec, path)


def _one_of(holder: Json, field: str, path: str, allowed: tuple[str, ...]) -> Iterator[Problem]:
    value = holder.get(field)
    if value and isinstance(value, str) and value not in allowed:
        yield Problem("invalid-value", f"{path}.{field}", f"{value} is no {field}", f"Use one of {', '.join(allowed)}.")


def _toleration_problems(toleration: Json, path: str) -> Iterator[Problem]:
    yield from _one_of(toleration, "operator", path, ("Equal", "Exists", "Gt", "Lt"))
    yield from _one_of(toleration, "effect", path, TAINT_EFFECTS)
    exists = toleration.get("operator") == "Exists"
    if exists and toleration.get("value"):
        yield Problem("invalid-value", f"{path}.value", "operator Exists takes no value", "Leave the value out.")
    if not exists and not toleration.get("key"):
        yield Problem("invalid-value", path, "a toleration with no key must have operator Exists", "Name the taint.")
    if toleration.get("tolerationSeconds") is not None and toleration.get("effect") != "NoExecute":
        summary = "tolerationSeconds goes only with effect NoExecute"
        yield Problem("invalid-value", f"{path}.tolerationSeconds", summary, "Leave it out.")


def _requirement_problems(requirement: Json, path: str) -> Iterator[Problem]:
    yield from _one_of(requirement, "operator", path, ("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"))
    operator, values = requirement.get("operator"), requirement.get("values")
    count = len(values) if isinstance(values, list) else int(values is not None)
    if not operator:
        yield Problem("invalid-value", path, "it has no operator", "Add `operator: In`, or another.")
    elif operator in ("In", "NotIn") and not count:
        yield Problem("invalid-value", path, f"operator {operator} needs values")
    elif operator in ("Exists", "DoesNotExist") and count:
        yield Problem("invalid-value", f"{path}.values", f"operator {operator} takes no values", "Leave them out.")
    elif operator in ("Gt", "Lt") and count != 1:
        yield Problem("invalid-value", path, f"operator {operator} needs one value, and has {count}")


def _claim_problems(spec: Json, path: str) -> Iterator[Problem]:
    declared = []
    for where, claim in entries(spec, "resourceClaims", path):
        declared.append(claim.get("name"))
        if bool(claim.get("resourceClaimName")) == bool(claim.get("resourceClaimTemplateName")):
            yield Problem("invalid-value", where, "it needs one of resourceClaimName and resourceClaimTemplateName")
    for key in ("initContainers", "containers"):
        for at, container in entries(spec, key, path):
            for where, use in entries(mapping(container, "resources"), "claims", f"{at}.resources"):
                if use.get("name") not in declared:
                    summary = f"the pod has no claim named {use.get('name')}"
                    yield Problem("invalid-value", where, summary, f"List it under {path}.resourceClaims.")
