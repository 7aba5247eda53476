"""Where the gang annotations are put, and what they say."""

from collections.abc import Iterator
from typing import Any

from gpuscale.lint.findings import Manifest, Problem, mapping
from gpuscale.model.codec import Json
from gpuscale.model.pod_sets.expansion import GANG, GANG_SIZE

_MISPLACED, _BAD_SIZE = "misplaced-gang-annotation", "bad-gang-size"


def gang_problems(manifest: Manifest) -> Iterator[Problem]:
    for path, holder, parent in _holders(manifest.data, "", {}):
        # KServe hands an InferenceService's own annotations on, and Trainer a patch's.
        reaches_pods = manifest.kind in ("Pod", "InferenceService") or _is_pod_template(holder, path)
        for field in ("annotations", "labels"):
            for key in mapping(holder, "metadata", field):
                if str(key).startswith(GANG) and (field == "labels" or not reaches_pods):
                    summary = f"{key} is read only from the annotations of pods, and from here it does not reach them"
                    fix = "Put it under metadata.annotations of the pod template."
                    yield Problem(_MISPLACED, f"{path}metadata.{field}[{key}]", summary, fix)
        if reaches_pods:
            yield from _size_problems(holder, parent, path, manifest.kind)


def _holders(data: Any, path: str, parent: Json) -> Iterator[tuple[str, Json, Json]]:
    """Each mapping that has metadata, with the mapping that it is in."""
    if isinstance(data, list):
        for i, item in enumerate(data):
            yield from _holders(item, f"{path[:-1]}[{i}].", parent)
    elif isinstance(data, dict):
        if mapping(data, "metadata"):
            yield path, data, parent
        for name, value in data.items():
            if name not in ("status", "metadata"):
                yield from _holders(value, f"{path}{name}.", data)


def _is_pod_template(holder: Json, path: str) -> bool:
    is_patch = ".podTemplateOverrides[" in path or path.endswith("].template.spec.template.")
    return is_patch or "containers" in mapping(holder, "spec")


def _size_problems(holder: Json, parent: Json, path: str, kind: str) -> Iterator[Problem]:
    annotations = mapping(holder, "metadata", "annotations")
    if GANG_SIZE not in annotations:
        return
    size, field = str(annotations[GANG_SIZE]), f"{path}metadata.annotations[{GANG_SIZE}]"
    # A service may be scaled by something else, so only a count that it states is held against it.
    pods = parent.get("parallelism", 1) if kind in ("Job", "CronJob") else parent.get("replicas")
    is_own = annotations.get(GANG) == "true" and path in ("spec.template.", "spec.jobTemplate.spec.template.")
    if not (size.isascii() and size.isdecimal() and len(size) < 9 and int(size)):
        yield Problem(_BAD_SIZE, field, f"{size[:40]!r} is not a whole number above 0", 'Write one such as "4".')
    elif is_own and type(pods) is int and 0 < pods < int(size):
        summary = f"the gang needs {size} members, and the {kind} runs only {pods} at once"
        yield Problem(_BAD_SIZE, field, summary, f"Lower it to {pods}, or leave it out.")
