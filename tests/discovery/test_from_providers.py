from tests.bed.crds import install_crds
from tests.builders import NOW, NVIDIA, NVIDIA_CLASSES, claim_template, node, pods
from tests.discovery.test_cluster_autoscaler import autoscaler
from tests.discovery.test_from_nodes import gke_node, specs
from tests.providers.beds import provider_for, staying

TAG = "k8s.io/cluster-autoscaler/"


def bought(gpuscale, printed, workload):
    plan = gpuscale("plan", "--from", workload, "-f", "-", "--now", NOW, "-o", "json", stdin=printed).json
    return {up["group"]: up["add"] for up in plan["scaleUp"]}


def test_aws_finds_this_clusters_empty_groups(gpuscale, aws):
    system = aws.add_group("system", "m5.large", tags={"kubernetes.io/cluster/prod": "owned"}, DesiredCapacity=1)
    tags = {f"{TAG}enabled": "true", f"{TAG}prod": "owned", f"{TAG}node-template/label/pool": "l4"}
    tags[f"{TAG}node-template/autoscaling-options/scaledownunneededtime"] = "2m0s"
    empty = aws.add_group("L4", tags=tags, MaxSize=6)
    aws.add_group("theirs", tags={f"{TAG}enabled": "true", f"{TAG}staging": "owned"})
    labels = {"topology.kubernetes.io/region": "us-east-1", "pool": "system"}
    nodes = [node("a", labels=labels, providerID=staying(provider_for(system))[0])]

    result = gpuscale("discover", "--provider", "aws", "--from", nodes)
    found = specs(result)
    assert {name: spec["nodeSelector"] for name, spec in found.items()} == {n: {"pool": n} for n in ("l4", "system")}
    assert (found["l4"]["provider"], found["l4"]["maxSize"]) == (empty, 6)
    assert found["l4"]["scaleDown"] == {"unneededTime": "2m0s"}
    assert "allocatable" not in found["l4"]["template"]  # an estimate would outrank what its nodes show
    assert bought(gpuscale, result.out, pods("model", 2, gpus=1)) == {"l4": 2}

    told = autoscaler(f"--node-group-auto-discovery=asg:tag={TAG}enabled=true,{TAG}prod")
    assert list(specs(gpuscale("discover", "--provider", "aws", "--from", [*nodes, told]))) == ["l4", "default"]
    aws.refusal = 403, "AccessDenied"
    refused = gpuscale("discover", "--provider", "aws", "--from", nodes)
    assert (refused.code, refused.out, "AccessDenied" in refused.err) == (1, "", True)


def test_gke_finds_every_zone_of_an_empty_pool(gpuscale, gke):
    gke.add_group("system", machine_type="n1-standard-8", autoscaling={"minNodeCount": 1, "maxNodeCount": 3})
    for zone in ("us-central1-a", "us-central1-b"):
        labels = "cloud.google.com/gke-nvidia-gpu-dra-driver=true"
        gke.add_group("l4", zone, labels=labels, autoscaling={"totalMaxNodeCount": 5})
    result = gpuscale("discover", "--provider", "gke", "--from", [gke_node("system")])
    bounds = {name: (spec.get("minSize", 0), spec["maxSize"]) for name, spec in specs(result).items()}
    assert bounds == {"l4-us-central1-a": (0, 3), "l4-us-central1-b": (0, 2), "system": (1, 3)}
    assert "allocatable" not in specs(result)["l4-us-central1-a"]["template"]
    workload = [*NVIDIA_CLASSES, claim_template("gpu"), *pods("model", 2, claim="gpu")]
    assert bought(gpuscale, result.out, workload) == {"l4-us-central1-a": 1, "l4-us-central1-b": 1, "system": 1}
    assert gpuscale("discover", "--provider", "gke", "--from", [node("elsewhere")]).code == 2


def test_cluster_api_honours_annotations_and_the_server_accepts_the_result(gpuscale, plane, cluster_api):
    size = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-{}-size"
    capacity = {"cpu": "8", "memory": "32Gi", "gpu-count": "1", "dra-driver": NVIDIA}
    notes = {f"capacity.cluster-autoscaler.kubernetes.io/{key}": value for key, value in capacity.items()}
    notes |= {size.format("min"): "0", size.format("max"): "4"}
    spec = cluster_api.add_group("gpu", notes, {"metadata": {"labels": {"node-role.kubernetes.io/gpu": ""}}})
    cluster_api.add_group("fixed")
    cluster_api.add_group("theirs", notes, cluster="staging")
    home = {"cluster.x-k8s.io/cluster-name": "prod", "cluster.x-k8s.io/cluster-namespace": cluster_api.namespace}
    flags = ("--provider", "clusterapi", "--management-kubeconfig", plane.kubeconfig)

    result = gpuscale("discover", *flags, "--from", [node("control-plane", annotations=home)])
    (found,) = specs(result).values()
    assert spec["clusterAPI"].items() >= found["provider"]["clusterAPI"].items()
    assert (found["nodeSelector"], found["maxSize"]) == ({"node-role.kubernetes.io/gpu": ""}, 4)
    assert "size annotations: fixed" in result.err
    workload = [*NVIDIA_CLASSES, claim_template("gpu"), *pods("model", 2, claim="gpu")]
    assert bought(gpuscale, result.out, workload) == {"gpu": 2}
    install_crds(plane)
    assert "created" in plane.kubectl("apply", "-f", "-", stdin=result.out)
