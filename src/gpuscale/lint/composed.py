"""Checks the pods of kinds that are put together from pieces, and points to the piece at fault."""

from collections.abc import Iterable, Iterator

from gpuscale.lint.fields import POD_SPEC, field_problems
from gpuscale.lint.findings import Problem
from gpuscale.lint.pod_specs import pod_problems
from gpuscale.model.pod_sets.parts import Part

ROOT = "pod"
"""Stands for the path of a spec that is written nowhere as a whole."""


def composed_problems(specs: Iterable[Part]) -> list[Problem]:
    problems: list[Problem] = []
    for spec in specs:
        problems += _located(spec, (*field_problems(spec, POD_SPEC, ROOT, custom=True), *pod_problems(spec, ROOT)))
    return list(dict.fromkeys(problems))


def _located(spec: Part, problems: Iterable[Problem]) -> Iterator[Problem]:
    """What a runtime has wrong by itself is left to the runtime's own findings."""
    for problem in problems:
        inner = problem.field.removeprefix(f"{ROOT}.")
        fields = [spec.locate(inner)]
        if problem.cause == "requests-differ-from-limits":
            fields.append(spec.locate(inner.replace(".requests[", ".limits[")))
        if field := next((each for each in fields if each.startswith("spec.")), ""):
            fix = problem.fix.replace(f" {ROOT}.", " the pod's ").replace(f"up to {ROOT}", "up to the pod's spec")
            yield problem._replace(field=field, fix=fix)
