"""A small cluster in which every object bears on the answer, and the ways to write it down."""

import json

import yaml

from tests.builders import (
    GPU_TAINT,
    NOW,
    NVIDIA_CLASSES,
    TOLERATE_GPU,
    budget,
    claim_template,
    daemon_set,
    flat,
    gpu,
    group,
    holder,
    node,
    pod,
    policy,
    resource_slice,
)

CONFIGURATION = [
    group("l4", 0.8, {"model": "L4", "count": 1, "via": "dra"}),
    group("h100", 55.5, {"model": "H100", "count": 8}, {"taints": [GPU_TAINT], "labels": {"generation": "9"}}),
    policy(scaleDown={"utilizationThreshold": 0.7}),
]
OBJECTS = flat(
    [
        NVIDIA_CLASSES,
        claim_template("one-gpu"),
        daemon_set("logs", cpu="100m"),
        budget("web", {"app": "web"}, allowed=0, minAvailable=1),
        node("l4-1", "l4"),
        resource_slice("l4-1", [gpu()]),
        holder("serving", "l4-1", "gpu-0"),
        node("l4-2", "l4", taints=[GPU_TAINT]),
        resource_slice("l4-2", [gpu()]),
        pod("web", on="l4-2", labels={"app": "web"}),
        node("h100-1", "h100", gpus=8, labels={"generation": "8"}, taints=[GPU_TAINT]),
        pod("model", claim="one-gpu"),
        pod("training", gpus=8, nodeSelector={"generation": "9"}, tolerations=TOLERATE_GPU),
        pod("giant", cpu="500"),
        CONFIGURATION,
    ]
)


def listing(objects, api_version="v1", kind="List"):
    """With its keys in kubectl's order."""
    return {"apiVersion": api_version, "items": objects, "kind": kind, "metadata": {"resourceVersion": ""}}


def as_json(value):
    return json.dumps(value, indent=4) + "\n"


def as_yaml(*documents):
    """With no anchors, which PyYAML would write for shared values."""
    return yaml.safe_dump_all(json.loads(json.dumps(documents)))


JSON = as_json(listing(OBJECTS))
YAML = as_yaml(listing(OBJECTS))
DOCUMENTS = as_yaml(*OBJECTS)


def write(path, content):
    """A dict of names and contents makes a folder."""
    if isinstance(content, dict):
        for name, each in content.items():
            write(path / name, each)
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def answers(gpuscale, *flags, stdin=None):
    """What plan, status and why say."""
    results = [gpuscale(name, *flags, "--now", NOW, "-o", "json", stdin=stdin) for name in ("plan", "status", "why")]
    return [result.json for result in results]
