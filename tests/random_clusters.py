"""Seeded random nodes and pods, valid for a real API server."""

from tests.builders import (
    GPU_TAINT,
    HOSTNAME,
    NVIDIA,
    NVIDIA_CLASSES,
    TOLERATE_GPU,
    ZONE,
    claim_template,
    device,
    device_class,
    gpu,
    mig_request,
    node,
    partitionable,
    pod,
    request,
    resource_slice,
)

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_OWN = f"device.attributes['{NVIDIA}']"
_ROOT = "resource.kubernetes.io/pcieRoot"
_APPS = ("web", "db", "train")

TEMPLATES = [
    claim_template("one"),
    claim_template("three", request(count=3)),
    claim_template("all", request(allocationMode="All")),
    claim_template("large", request(where=f"device.capacity['{NVIDIA}'].memory.compareTo(quantity('40Gi')) >= 0")),
    claim_template("tolerant", request(count=2, tolerations=[{"operator": "Exists"}])),
    claim_template(
        "aligned", request(count=2), request("nic", "nic.example.com"), constraints=[{"matchAttribute": _ROOT}]
    ),
    claim_template(
        "either",
        {
            "name": "gpu",
            "firstAvailable": [
                {"name": "whole", "deviceClassName": NVIDIA, "count": 4},
                mig_request("3g.20gb")["exactly"] | {"name": "part"},
            ],
        },
    ),
    claim_template("small", mig_request("1g.5gb")),
    # No constraint here: the scheduler under test leaks counters when one fails (kubernetes/kubernetes#140436).
    claim_template("parts", mig_request("3g.20gb"), mig_request("2g.10gb", "more", count=2)),
    claim_template("misspelt", request(where=f"{_OWN}.productname == 'NVIDIA L4'")),
    claim_template("version-as-text", request(where=f"{_OWN}.driverVersion == '580.65.6'")),
    claim_template("version-not-text", request(where=f"{_OWN}.driverVersion != '580.65.6'")),
    claim_template("guarded", request(where="device.attributes['other.example.com'].?model.orValue('') == ''")),
]
DRA_OBJECTS = [
    *NVIDIA_CLASSES,
    device_class("nic.example.com"),
    device_class(
        "extended", f"device.driver == '{NVIDIA}' && {_OWN}.type == 'gpu'", extendedResourceName="example.com/gpu"
    ),
    *TEMPLATES,
]


def random_node(dice, name, group=None):
    """A node, and its slices."""
    sort = dice.choice(["cpu", "plugin", "dra", "dra", "mig"])
    labels = {ZONE: dice.choice("abc")} if dice.random() < 0.9 else {}
    fields = {"taints": [GPU_TAINT]} if dice.random() < 0.2 else {"unschedulable": dice.random() < 0.08}
    resources = {"cpu": dice.choice(["8", "16", "32"]), "pods": dice.choice(["4", "110", "110"])}
    made = [
        node(
            name,
            group,
            dice.choice([1, 4, 8]) * (sort == "plugin"),
            labels | {"rack": str(dice.randrange(12))},
            resources,
            **fields,
        )
    ]
    if sort == "mig":
        made += partitionable(name, dice.choice([1, 2]))
    if sort == "dra":
        memory, version = dice.choice(["23034Mi", "80Gi"]), {"version": "580.65.6"}
        faulty = {"taints": [{"key": "xid", "effect": "NoSchedule"}]}
        gpus = [
            gpu(
                f"gpu-{i}",
                memory,
                faulty if dice.random() < 0.15 else {},
                driverVersion=version,
                **{_ROOT: f"pci{i // 2}"},
            )
            for i in range(dice.choice([1, 2, 4]))
        ]
        made += [
            resource_slice(name, gpus),
            resource_slice(name, [device("nic-0", **{_ROOT: f"pci{dice.randrange(3)}"})], "nic.example.com"),
        ]
    return made


def random_pod(dice, name, **fields):
    app = dice.choice(_APPS)
    spec = {
        "cpu": dice.choice(["100m", "1", "3", "7"]),
        "memory": dice.choice(["1Gi", "1e9", "40Gi"]),
        "labels": {"app": app},
    }
    wants = dice.random()
    if wants < 0.4:
        spec["claim"] = dice.choice(TEMPLATES)["metadata"]["name"]
    elif wants < 0.55:
        spec["gpus"] = dice.choice([1, 2, 4])
    elif wants < 0.62:
        spec["limits"] = {"example.com/gpu": dice.choice(["1", "2"])}
    peers = {
        "labelSelector": {"matchLabels": {"app": dice.choice([app, *_APPS])}},
        "topologyKey": dice.choice([ZONE, HOSTNAME]),
    }
    policies = {name: dice.choice(["Honor", "Ignore"]) for name in ("nodeAffinityPolicy", "nodeTaintsPolicy")}
    rack = {"key": "rack", "operator": dice.choice(["Gt", "Lt", "NotIn"]), "values": ["5"]}
    sidecar = {"name": "side", "image": "example.com/app:1", "resources": {"requests": {"cpu": "2"}}}
    extras = [
        (0.5, {"tolerations": TOLERATE_GPU}),
        (0.15, {"nodeSelector": {ZONE: dice.choice("abc")}}),
        (0.1, {"affinity": {"nodeAffinity": {_REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [rack]}]}}}}),
        (0.08, {"affinity": {"podAffinity": {_REQUIRED: [peers]}}}),
        (
            0.1,
            {
                "affinity": {
                    "podAntiAffinity": {_REQUIRED: [peers | {"topologyKey": dice.choice([ZONE, *[HOSTNAME] * 5])}]}
                }
            },
        ),
        (
            0.15,
            {
                "topologySpreadConstraints": [
                    {"maxSkew": dice.choice([1, 2]), "whenUnsatisfiable": "DoNotSchedule", **peers, **policies}
                ]
            },
        ),
        (0.15, {"initContainers": [sidecar | dice.choice([{}, {"restartPolicy": "Always"}])]}),
    ]
    for odds, extra in extras:
        spec |= extra if dice.random() < odds else {}
    made = pod(name, **spec | fields)
    if dice.random() < 0.1:
        made["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
    return made
