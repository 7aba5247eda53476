import pytest

from gpuscale.model.pods import Pod
from gpuscale.scheduling.requests import pod_requests_of
from tests.builders import GPU_TAINT, HOSTNAME, TOLERATE_GPU, ZONE, node, obj, pod, snapshot_of
from tests.scheduling.verdicts import causes

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
ZONES = [node("a", labels={ZONE: "a"}), node("b", labels={ZONE: "b"})]


def container(cpu, **fields):
    return {"name": f"c{cpu}", "resources": {"requests": {"cpu": cpu}}, **fields}


@pytest.mark.parametrize(
    ("fields", "millicores"),
    [
        ({"initContainers": [container("3")]}, 3000),
        ({"initContainers": [container("2", restartPolicy="Always")]}, 3000),
        ({"initContainers": [container("2", restartPolicy="Always"), container("4")]}, 6000),
        ({"initContainers": [container("4"), container("2", restartPolicy="Always")]}, 4000),
        ({"overhead": {"cpu": "250m"}, "resources": {"requests": {"cpu": "5"}}}, 5250),
        ({"containers": [{"name": "main", "resources": {"limits": {"cpu": "7"}}}]}, 7000),
        ({"status": {"containerStatuses": [{"name": "main", "resources": {"requests": {"cpu": "2"}}}]}}, 2000),
    ],
)
def test_requests(fields, millicores):
    assert pod_requests_of(snapshot_of(pod("it", **fields)).get(Pod, "default/it")).requests["cpu"] == millicores


def port(number, **fields):
    return {"containers": [{"name": "main", "ports": [{"containerPort": number, **fields}]}]}


def on_nodes(*expressions):
    return {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": list(expressions)}]}}}}


@pytest.mark.parametrize(
    ("host", "others", "fields", "cause"),
    [
        ({}, [pod("hog", on="n", cpu="32")], {}, "insufficient-resources"),
        ({}, [pod("done", on="n", cpu="32", status={"phase": "Succeeded"})], {}, "fits"),
        ({"resources": {"pods": "1"}}, [pod("one", on="n")], {}, "insufficient-resources"),
        ({"unschedulable": True}, [], {}, "cordoned"),
        ({"unschedulable": True}, [], {"tolerations": [{"operator": "Exists"}]}, "fits"),
        ({"ready": False}, [], {}, "untolerated-taint"),
        ({"taints": [GPU_TAINT]}, [], {}, "untolerated-taint"),
        ({"taints": [GPU_TAINT]}, [], {"tolerations": TOLERATE_GPU}, "fits"),
        ({"taints": [GPU_TAINT | {"effect": "PreferNoSchedule"}]}, [], {}, "fits"),
        (
            {"taints": [GPU_TAINT | {"value": "9"}]},
            [],
            {"tolerations": [{**GPU_TAINT, "operator": "Gt", "value": "8"}]},
            "fits",
        ),
        ({"labels": {"rack": "10"}}, [], on_nodes({"key": "rack", "operator": "Gt", "values": ["9"]}), "fits"),
        ({}, [], on_nodes({"key": "rack", "operator": "NotIn", "values": ["9"]}), "fits"),
        ({}, [], on_nodes(), "node-selector"),
        ({}, [pod("web", on="n", **port(80, hostPort=80))], port(80, hostPort=80, hostIP="10.0.0.1"), "host-port"),
        ({}, [pod("web", on="n", **port(80, hostPort=80))], port(80, hostPort=80, protocol="UDP"), "fits"),
        ({}, [pod("web", on="n", hostNetwork=True, **port(80))], port(8, hostPort=80), "host-port"),
    ],
)
def test_one_node(host, others, fields, cause):
    assert causes(node("n", **host), others, pod("it", **fields)) == {"n": cause}


def term(side, key=ZONE, **fields):
    return {
        "affinity": {
            side: {REQUIRED: [{"labelSelector": {"matchLabels": {"app": "db"}}, "topologyKey": key, **fields}]}
        }
    }


def spread(**fields):
    constraint = {"maxSkew": 1, "topologyKey": ZONE, "labelSelector": {"matchLabels": {"app": "db"}}, **fields}
    return {"labels": {"app": "db", "rev": "2"}, "topologySpreadConstraints": [constraint]}


DB = pod("db", on="a", labels={"app": "db", "rev": "1"})


@pytest.mark.parametrize(
    ("others", "fields", "fitting"),
    [
        ([DB], term("podAffinity"), "a"),
        ([], term("podAffinity"), ""),
        ([], {**term("podAffinity"), "labels": {"app": "db"}}, "ab"),
        ([DB], term("podAntiAffinity", HOSTNAME), "b"),
        ([DB], term("podAntiAffinity", namespaces=["other"]), "ab"),
        ([DB], term("podAntiAffinity", namespaceSelector={}), "b"),
        ([pod("loner", on="b", **term("podAntiAffinity"))], {"labels": {"app": "db"}}, "a"),
        ([DB], spread(), "b"),
        ([DB], spread(matchLabelKeys=["rev"]), "ab"),
        ([DB], spread(whenUnsatisfiable="ScheduleAnyway"), "ab"),
        ([DB, pod("db2", on="b", labels={"app": "db"})], spread(minDomains=3), ""),
        ([DB], {**spread(), "nodeSelector": {ZONE: "a"}}, "a"),
        ([DB], {**spread(nodeAffinityPolicy="Ignore"), "nodeSelector": {ZONE: "a"}}, ""),
    ],
)
def test_rules_about_other_pods(others, fields, fitting):
    assert (
        "".join(name for name, cause in causes(ZONES, others, pod("it", **fields)).items() if cause == "fits")
        == fitting
    )


def volume_claim(name="data", **spec):
    return obj("v1", "PersistentVolumeClaim", name, {"creationTimestamp": "2026-01-01T00:00:00Z"}, spec=spec)


def storage_class(mode="WaitForFirstConsumer", provisioner="csi", **fields):
    return obj("storage.k8s.io/v1", "StorageClass", "fast", provisioner=provisioner, volumeBindingMode=mode, **fields)


IN_B = {"required": {"nodeSelectorTerms": [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["b"]}]}]}}
ONLY_B = {"a": "volume-zone", "b": "fits"}


@pytest.mark.parametrize(
    ("objects", "expected"),
    [
        ([volume_claim(volumeName="v"), obj("v1", "PersistentVolume", "v", spec={"nodeAffinity": IN_B})], ONLY_B),
        ([volume_claim(volumeName="v"), obj("v1", "PersistentVolume", "v", {"labels": {ZONE: "b__c"}})], ONLY_B),
        (
            [
                volume_claim(storageClassName="fast"),
                storage_class(allowedTopologies=[{"matchLabelExpressions": [{"key": ZONE, "values": ["b"]}]}]),
            ],
            ONLY_B,
        ),
        (
            [
                volume_claim(storageClassName="fast"),
                storage_class(provisioner="kubernetes.io/no-provisioner"),
                obj("v1", "PersistentVolume", "v", spec={"nodeAffinity": IN_B, "storageClassName": "fast"}),
            ],
            ONLY_B,
        ),
        (
            [
                volume_claim(storageClassName="fast"),
                storage_class(),
                obj(
                    "storage.k8s.io/v1",
                    "CSINode",
                    "a",
                    spec={"drivers": [{"name": "csi", "allocatable": {"count": 0}}]},
                ),
            ],
            {"a": "insufficient-resources", "b": "fits"},
        ),
        ([volume_claim(storageClassName="fast"), storage_class("Immediate")], dict.fromkeys("ab", "volume-unbound")),
        ([], dict.fromkeys("ab", "volume-unbound")),
        (
            [
                volume_claim(storageClassName="fast"),
                storage_class(),
                obj("storage.k8s.io/v1", "CSIDriver", "csi", spec={"storageCapacity": True}),
            ],
            dict.fromkeys("ab", "unknown"),
        ),
    ],
)
def test_volumes(objects, expected):
    assert (
        causes(ZONES, objects, pod("it", volumes=[{"name": "d", "persistentVolumeClaim": {"claimName": "data"}}]))
        == expected
    )
