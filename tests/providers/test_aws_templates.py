"""What the AWS provider predicts of a new node, and what a plan makes of it."""

import base64
import gzip

import pytest

from gpuscale.clusterstate.memory import ControllerMemory, GroupMemory
from gpuscale.hardware.catalog import find_instance_type
from gpuscale.model.codec import to_plain
from gpuscale.model.config import Gpus, NodeGroupStatus
from gpuscale.providers import ProviderError
from tests.builders import GPU_TAINT, TOLERATE_GPU, ZONE, group, plan_of, pod, pods
from tests.providers.aws_bed import ARM, BOTTLEROCKET, UBUNTU
from tests.providers.beds import provider_for

TAG = "k8s.io/cluster-autoscaler/node-template/"
DISK, ARCH = "ephemeral-storage", "kubernetes.io/arch"


def template(aws, *arguments, **fields):
    return provider_for(aws.add_group("pool", *arguments, **fields)).template()


def allocatable(aws, *arguments, **launch):
    return to_plain(template(aws, *arguments, launch=launch).allocatable)


def bought(spec, *objects):
    """For these pods, from an empty group that declares nothing."""
    provider = provider_for(spec)
    pool = group("pool", provider=spec, template={"allocatable": {}})
    memory = ControllerMemory({"pool": GroupMemory(NodeGroupStatus(), provider.report(), provider.template())})
    return [(up.add, up.reasons) for up in plan_of(pool, *objects, state=memory).scale_up]


def needs(*allowed, cpus=0, most=None, **fields):
    ranges = {"VCpuCount": {"Min": cpus, **({"Max": most} if most else {})}, "MemoryMiB": {"Min": 0}}
    return {"InstanceRequirements": ranges | ({"AllowedInstanceTypes": list(allowed)} if allowed else {}) | fields}


def volume(device, size):
    return {"DeviceName": device, "Ebs": {"VolumeSize": size}}


def node_config(kubelet):
    return f"apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec:\n  kubelet: {kubelet}\n"


def multipart(*parts):
    body = "".join(f"--//\nContent-Type: application/node.eks.aws\n\n{part}\n" for part in parts)
    return f'MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary="//"\n\n{body}--//--\n'


def test_labels_and_taints_from_eks_and_tags(aws):
    managed = {"labels": {"team": "ml"}, "taints": [GPU_TAINT | {"effect": "NO_SCHEDULE"}]}
    tags = {f"{TAG}label/tier": "gold", f"{TAG}resources/{DISK}": "100Gi"}
    tags |= {f"{TAG}taint/own": "ml:NoExecute", f"{TAG}taint/bad": "ml"}
    found = to_plain(provider_for(aws.add_node_group("l4", tags, managed)).template())
    assert (found["instanceType"], found["allocatable"][DISK]) == ("g6.xlarge", "100Gi")
    assert found["taints"] == [GPU_TAINT, {"key": "own", "value": "ml", "effect": "NoExecute"}]
    expected = {"team": "ml", "tier": "gold", "eks.amazonaws.com/nodegroup": "l4", ZONE: "us-east-1a"}
    assert found["labels"].items() >= expected.items()


def test_an_empty_pool_wakes_despite_its_startup_taints(aws):
    startup = [{"key": "gpuscale.dev/hold", "effect": "NO_SCHEDULE"}]
    startup += [{"key": "node.cilium.io/agent-not-ready", "value": "true", "effect": "NO_EXECUTE"}]
    spec = aws.add_node_group("l4", node_group={"taints": [*startup, GPU_TAINT | {"effect": "NO_SCHEDULE"}]})
    assert len(provider_for(spec).template().taints) == 3
    assert bought(spec, pods("job", 2, gpus=1, tolerations=TOLERATE_GPU)) == [(2, ["pods"])]
    assert bought(spec, pod("intolerant", gpus=1)) == []


def test_a_type_that_the_catalog_lacks(aws, monkeypatch):
    monkeypatch.setattr("gpuscale.providers.aws.hardware.find_instance_type", lambda _: None)
    found = template(aws, "g5g.xlarge", zones="ab")
    assert (found.instance_type, found.allocatable["cpu"].text, found.gpus.count) == ("g5g.xlarge", "3920m", 1)
    assert (found.labels[ARCH], ZONE in found.labels) == ("arm64", False)


@pytest.mark.parametrize(("zones", "varying"), [("a", {}), ("ba", {ZONE: ("us-east-1a", "us-east-1b")})])
def test_the_zone_varies_in_a_group_that_has_several(aws, zones, varying):
    assert (template(aws, "g6.xlarge", zones=zones).varying_labels or {}) == varying


@pytest.mark.parametrize(
    ("instance_type", "cpu", "kibibytes", "pod_limit"),
    [
        ("t3.medium", "1930m", 3371436, 17),
        ("g4dn.2xlarge", "7910m", 31785232, 29),
        ("c5.2xlarge", "7910m", 14967996, 58),
    ],
)
def test_it_is_a_little_under_what_eks_nodes_report(aws, instance_type, cpu, kibibytes, pod_limit):
    """The figures are those that EKS nodes of these sizes have shown, with Amazon Linux 2023 on its 20 GiB disk."""
    found = template(aws, instance_type).allocatable
    assert (found["cpu"].text, found["pods"].units) == (cpu, pod_limit)
    assert 0.93 < found["memory"].units / (kibibytes << 10) <= 1
    assert 0.9 < found[DISK].units / 18181869946 <= 1


@pytest.mark.parametrize(("instance_type", "limit"), [("g5.4xlarge", 110), ("g5.12xlarge", 250), ("p5.48xlarge", 100)])
def test_the_pod_limit_is_capped_and_counts_one_network_card(aws, instance_type, limit):
    assert template(aws, instance_type).allocatable["pods"].units == limit


def test_the_pod_limit_decides_how_many_nodes_are_bought(aws):
    assert bought(aws.add_group("pool", "g4dn.xlarge"), pods("web", 30, cpu="10m", memory="1Mi")) == [(2, ["pods"])]


@pytest.mark.parametrize(
    ("user_data", "limit"),
    [
        (node_config("{config: {maxPods: 20}}"), 20),
        (multipart(node_config("{config: {maxPods: 58}}"), node_config("{config: {maxPods: 90}}")), 90),
        (multipart(node_config("{flags: [--max-pods=12]}"), node_config("{config: {maxPods: 90}}")), 12),
        (multipart(base64.b64encode(gzip.compress(node_config("{config: {maxPods: 21}}").encode())).decode()), 21),
        (node_config("{maxPodsExpression: '(default_enis - 1) * (ips_per_eni - 1) + 2'}"), 44),
        (node_config("{maxPodsExpression: '1 +'}"), 58),
        (node_config("{maxPodsExpression: '1 / 0'}"), 58),
        ("#!/bin/bash\n/etc/eks/bootstrap.sh prod --kubelet-extra-args '--max-pods=34'\n# --max-pods=99", 34),
        (gzip.compress(b"#!/bin/sh\nkubelet --max-pods 35"), 35),
        ('[settings.kubernetes]\n"max-pods" = 36', 36),
        ("#!/bin/sh\nkubelet --max-pods=$PODS --kube-reserved=memory=$MEMORY", 58),
        (node_config("{config: {maxPods: many}}"), 58),
        (node_config("[1]"), 58),
        (b"\x1f\x8b\xff\x00{[", 58),
    ],
    ids=range(14),
)
def test_a_pod_limit_in_the_user_data_wins(aws, user_data, limit):
    assert allocatable(aws, UserData=user_data)["pods"] == str(limit)


@pytest.mark.parametrize(
    "user_data",
    [
        node_config(
            "{config: {kubeReserved: {memory: 1Gi}, systemReserved: {cpu: 1}, evictionHard: {memory.available: 5%}}}"
        ),
        "kubelet --kube-reserved=memory=1Gi --system-reserved cpu=1 --eviction-hard='memory.available<5%'",
        '[settings.kubernetes]\nkube-reserved.memory = "1Gi"\nsystem-reserved.cpu = "1"\n'
        'eviction-hard."memory.available" = "5%"',
    ],
    ids=["nodeadm", "script", "bottlerocket"],
)
def test_reservations_in_the_user_data_win(aws, user_data):
    found = allocatable(aws, UserData=user_data)
    assert (found["cpu"], found["memory"]) == ("2920m", f"{int(16384 * 0.925 * 0.95) - 1024}Mi")


def test_a_reservation_that_is_no_quantity_is_named(aws):
    with pytest.raises(ProviderError, match="user data: 'lots' is not a Kubernetes quantity"):
        allocatable(aws, UserData=node_config("{config: {kubeReserved: {memory: lots}}}"))


def test_huge_pages_for_efa_are_not_memory(aws):
    found = allocatable(aws, "p4d.24xlarge", NetworkInterfaces=[{"InterfaceType": "efa"}])
    assert found["memory"] == f"{int(1152 * 1024 * 0.925) - (11 * 737 + 255) - 100 - 2 * 5128}Mi"


@pytest.mark.parametrize(
    ("launch", "gibibytes"),
    [
        ({"BlockDeviceMappings": [volume("/dev/xvdf", 900), volume("/dev/xvda", 200)]}, 200),
        ({"ImageId": UBUNTU, "BlockDeviceMappings": [volume("/dev/xvda", 900)]}, 20),
        ({"ImageId": BOTTLEROCKET, "UserData": "[settings]", "BlockDeviceMappings": [volume("/dev/xvdb", 80)]}, 80),
        ({"ImageId": "ami-0000dead", "BlockDeviceMappings": [volume("/dev/xvda", 200)]}, None),
        ({"ImageId": "resolve:ssm:/image"}, None),
        ({"UserData": node_config("{}\n  instance: {localStorage: {strategy: RAID0}}")}, None),
    ],
)
def test_ephemeral_storage_is_that_of_the_kubelets_disk(aws, launch, gibibytes):
    expected = gibibytes and f"{int((gibibytes - 1) * 1024 * 0.96 * 0.9) - 1024}Mi"
    assert allocatable(aws, **launch).get(DISK) == expected


def test_a_disk_that_is_not_known_is_tested_by_one_node(aws):
    spec = aws.add_group("pool", launch={"BlockDeviceMappings": [volume("/dev/xvda", 200)]})
    fitting, too_large = (pods("job", 3, gpus=1, limits={DISK: size}) for size in ("150Gi", "190Gi"))
    assert (bought(spec, fitting), bought(spec, too_large)) == ([(3, ["pods"])], [])
    aws.refusals["DescribeImages"] = 403, "UnauthorizedOperation"
    assert bought(spec, fitting) == [(1, ["learning"])]


@pytest.mark.parametrize("where", ["overrides", "launch"])
def test_instance_requirements_promise_the_least_of_each_resource(aws, where):
    wanted = needs("g4dn.4xlarge", "g6e.xlarge", "g5.12xlarge", OnDemandMaxPricePercentageOverLowestPrice=5)
    spec = aws.add_group("pool", "", **{where: [wanted] if where == "overrides" else wanted})
    found = provider_for(spec, fence=lambda: pytest.fail("a read was taken for a write")).template()
    least = {"cpu": "3920m", "memory": f"{int(32768 * 0.925) - 893 - 100}Mi", "pods": "29"}
    assert to_plain(found.allocatable).items() >= least.items()
    assert (found.instance_type, found.gpus) == ("", Gpus("", 1))
    assert "Price" not in str(aws.sent("GetInstanceTypesFromInstanceRequirements"))
    assert (bought(spec, pods("job", 2, gpus=1)), bought(spec, pod("large", gpus=2))) == ([(2, ["pods"])], [])


@pytest.mark.parametrize(
    ("overrides", "name", "gpus", "cpu"),
    [
        ([needs("g6.*", cpus=8)], "", Gpus("L4", 1), "7910m"),
        ([needs("g6.12xlarge")], "g6.12xlarge", None, "47810m"),
        ([needs("g6.12xlarge"), needs("g5.48xlarge")], "", Gpus("", 4), "47810m"),
        ([needs("g6.xlarge", "m5.2xlarge")], "", None, "3920m"),
        ([needs(cpus=8, most=16)], "", None, "7910m"),
        ([{"InstanceType": "g5.12xlarge"}, {"InstanceType": "g5.xlarge"}], "g5.12xlarge", Gpus("A10G", 1), "3920m"),
        ([{"InstanceType": "g5.xlarge"}, {"InstanceType": "m5.large"}], "", None, "1930m"),
        ([{"InstanceType": "z9.elsewhere"}, {"InstanceType": "g5.xlarge"}], "g5.xlarge", None, "3920m"),
        ([{"InstanceType": "m5.xlarge"}, {"InstanceType": "m5.large"}], "m5.xlarge", None, "1930m"),
    ],
)
def test_several_types_promise_what_they_share(aws, overrides, name, gpus, cpu):
    found = template(aws, overrides=overrides)
    assert (found.instance_type, found.gpus, found.allocatable["cpu"].text) == (name, gpus, cpu)


def test_gpus_of_two_vendors_are_not_promised(aws, monkeypatch):
    def as_amd(name):  # moto lacks the types that have AMD's
        return find_instance_type(name.replace("g5.", "g4ad."))

    monkeypatch.setattr("gpuscale.providers.aws.hardware.find_instance_type", as_amd)
    found = template(aws, overrides=[needs("g5.xlarge", "g6.xlarge")])
    assert (found.allocatable["cpu"].text, found.gpus) == ("3920m", None)


def test_neuron_chips_are_promised_too(aws):
    found = template(aws, overrides=[needs("inf2.*", cpus=96)]).allocatable
    assert {name: amount.units for name, amount in found.items() if "/" in name} == {"aws.amazon.com/neuron": 6}


def test_the_image_settles_the_architecture(aws):
    found = template(aws, launch={"ImageId": ARM}, overrides=[needs("g5*")])
    assert (found.labels[ARCH], found.gpus) == ("arm64", Gpus("T4G", 1))


def test_an_override_may_have_its_own_launch_template(aws):
    own = aws.add_launch_template("small", UserData=node_config("{config: {maxPods: 9}}"))
    overrides = [{"InstanceType": "g6.xlarge"}, {"InstanceType": "g5.xlarge", "LaunchTemplateSpecification": own}]
    assert template(aws, overrides=overrides).allocatable["pods"].units == 9


@pytest.mark.parametrize("refusal", [None, (403, "UnauthorizedOperation")])
def test_types_that_cannot_be_listed_promise_nothing(aws, refusal):
    aws.refusals["GetInstanceTypesFromInstanceRequirements"] = refusal
    overrides = [needs("g6.xlarge"), needs("z9.*")]
    found = template(aws, overrides=overrides, tags={f"{TAG}taint/own": "ml:NoSchedule"})
    assert (found.instance_type, found.allocatable, len(found.taints)) == ("", {}, 1)


def test_a_type_that_may_not_be_described_is_left_to_the_catalog(aws):
    aws.refusals["DescribeInstanceTypes"] = 403, "UnauthorizedOperation"
    assert bought(aws.add_group("pool"), pod("job", gpus=1)) == [(1, ["pods"])]


def test_a_launch_configuration(aws):
    aws.scaling.create_launch_configuration(
        LaunchConfigurationName="old", ImageId=UBUNTU, InstanceType="g5.xlarge", UserData="kubelet --max-pods=15"
    )
    aws.scaling.create_auto_scaling_group(
        AutoScalingGroupName="pool",
        LaunchConfigurationName="old",
        MinSize=0,
        MaxSize=1,
        AvailabilityZones=["us-east-1a"],
    )
    found = provider_for({"aws": {"autoScalingGroup": "pool", "region": "us-east-1"}}).template()
    assert (found.instance_type, found.allocatable["pods"].units) == ("g5.xlarge", 15)
