"""Derives lint's table of fields from the official client's models. `python -m tests.lint.api_fields` rewrites it."""

import json
import re
from pathlib import Path

from gpuscale import lint

TABLE = Path(lint.__file__).with_name("api_fields.json")
_DRA = ("ResourceClaim", "ResourceClaimTemplate", "DeviceClass")
_KINDS = {
    "v1": ("Pod", "PodTemplate", "ReplicationController"),
    "apps/v1": ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"),
    "batch/v1": ("Job", "CronJob"),
    **{f"resource.k8s.io/{version}": _DRA for version in ("v1", "v1beta2", "v1beta1")},
}
# These have no say in scheduling.
_UNCHECKED = re.compile(
    r".*(Status|Volume|VolumeMount|VolumeDevice|PersistentVolumeClaim|SecurityContext|Probe|Lifecycle|EnvVar"
    r"|EnvFromSource|EphemeralContainer|OwnerReference|ManagedFieldsEntry|DNSConfig|HostAlias|Configuration"
    r"|FailurePolicy|SuccessPolicy|RestartRule)|object|datetime"
)
_QUANTITIES = ("limits", "requests", "overhead")
# Served by a release that is still supported, and gone from the newest.
_WITHDRAWN = {"V1PodSpec": {"workloadRef": "any"}}


def derive():
    from kubernetes.client import models

    types = {}

    def shape_of(name, field=""):
        if inner := re.fullmatch(r"List\[(.*)\]", name):
            return shape_of(inner[1]) + "[]"
        if inner := re.fullmatch(r"Dict\[str, (.*)\]", name):
            return ("quantity" if field in _QUANTITIES else shape_of(inner[1])) + "{}"
        if _UNCHECKED.fullmatch(name):
            return "any"
        if name not in ("str", "int", "bool") and name not in types:
            model = getattr(models, name)
            types[name] = dict(_WITHDRAWN.get(name, {}))
            for attribute, spelt in model.attribute_map.items():
                types[name][spelt] = shape_of(model.openapi_types[attribute], spelt)
        return name

    kinds = {}
    for api_version, names in _KINDS.items():
        for name in names:
            model = api_version.rpartition("/")[2].capitalize() + name
            kinds[f"{api_version} {name}"] = shape_of(
                "ResourceV1ResourceClaim" if model == "V1ResourceClaim" else model
            )
    return {"kinds": kinds, "types": types}


if __name__ == "__main__":
    parts = (
        f'"{part}": {{\n' + ",\n".join(f'"{name}": {json.dumps(each)}' for name, each in sorted(table.items())) + "\n}"
        for part, table in derive().items()
    )
    TABLE.write_text("{\n" + ",\n".join(parts) + "\n}\n")
