import pytest

from gpuscale.model.codec import to_plain
from gpuscale.providers import PermissionDeniedError, ProviderError, ThrottledError
from tests.builders import GPU_TAINT, ZONE
from tests.providers.aws_bed import NO_CAPACITY
from tests.providers.beds import fence_until, provider_for, staying

LAUNCH = "Launching a new EC2 instance"
ROLE = "arn:aws:iam::123456789012:role/a"
TAG = "k8s.io/cluster-autoscaler/node-template/"


def calls(aws, action):
    return [call for call in aws.calls if call.get("Action") == action]


def test_an_old_failure_is_not_held_against_a_new_request(aws):
    aws.note(LAUNCH, "Failed", NO_CAPACITY)
    provider = provider_for(aws.add_group("pool"))
    provider.grow(1)
    aws.wanted = 2  # as if the second were still to launch
    assert (provider.report().target, provider.report().failure) == (2, None)
    aws.note(LAUNCH, "Failed", "You have requested more vCPU capacity than your current vCPU limit of 4 allows")
    assert provider.report().failure.kind == "quota"
    aws.note(f"{LAUNCH}: i-0abc", "PreInService")
    assert provider.report().failure is None


def test_a_stale_read_neither_deletes_twice_nor_shrinks(aws):
    spec = aws.add_group("pool", DesiredCapacity=3)
    provider = provider_for(spec)
    chosen = staying(provider)[0]
    aws.frozen = aws.last_description
    provider.delete(chosen)
    assert (provider.report().target, chosen in staying(provider)) == (2, False)
    provider_for(spec).delete(chosen)
    assert len(calls(aws, "TerminateInstanceInAutoScalingGroup")) == 1
    provider.grow(6)
    provider.grow(4)
    assert [call["DesiredCapacity"] for call in calls(aws, "SetDesiredCapacity")] == ["6"]


def test_the_sdk_does_not_repeat_a_termination(aws):
    provider = provider_for(aws.add_group("pool", DesiredCapacity=2))
    aws.wire.cut()
    with pytest.raises(ProviderError):
        provider.delete(staying(provider)[0])
    assert len(calls(aws, "TerminateInstanceInAutoScalingGroup")) == 1


def test_taking_back_leaves_room_for_a_launch_that_slips_in(aws):
    aws.run_out(1)
    provider = provider_for(aws.add_group("pool"))
    provider.grow(4)
    aws.calls.clear()
    aws.before["SetDesiredCapacity"] = lambda: aws.note(f"{LAUNCH}: i-0abc", "PreInService")
    provider.take_back()
    writes = [c.get("DesiredCapacity") or c["ProtectedFromScaleIn"] for c in aws.calls if c["Action"].startswith("Set")]
    assert writes == ["true", "1", "2", "false"]


@pytest.mark.parametrize("allowed", range(4))
def test_taking_back_stops_at_a_refusal_and_leaves_running_instances_protected(aws, allowed):
    aws.run_out(1)
    spec = aws.add_group("pool")
    provider_for(spec).grow(4)
    aws.calls.clear()
    aws.wire.writes = 0
    aws.before["SetDesiredCapacity"] = lambda: aws.note(f"{LAUNCH}: i-0abc", "PreInService")
    with pytest.raises(ProviderError, match="lease"):
        provider_for(spec, fence=fence_until(lambda: aws.wire.writes >= allowed)).take_back()
    writes = [c.get("DesiredCapacity") or c["ProtectedFromScaleIn"] for c in aws.calls if c["Action"].startswith("Set")]
    assert writes == ["true", "1", "2"][:allowed]
    successor = provider_for(spec)
    successor.delete(staying(successor)[0])
    assert staying(successor) == []


def test_the_sdks_retry_is_fenced(aws):
    aws.run_out(1)
    spec = aws.add_group("pool")
    provider_for(spec).grow(2)
    aws.wire.cut(arrives=False)
    with pytest.raises(ProviderError, match="lease"):
        provider_for(spec, fence=fence_until(lambda: calls(aws, "SetInstanceProtection"))).take_back()
    assert len(calls(aws, "SetInstanceProtection")) == 1


def test_the_groups_own_bounds_are_named_and_kept(aws):
    provider = provider_for(aws.add_group("pool", MinSize=1, MaxSize=2, DesiredCapacity=1))
    with pytest.raises(ProviderError, match="MaxSize of 2"):
        provider.grow(3)
    with pytest.raises(ProviderError, match="MinSize of 1"):
        provider.delete(staying(provider)[0])
    assert provider.report().target == 1


def test_rivals(aws):
    spec = aws.add_group("pool", zones="ab")
    assert "AZRebalance" in provider_for(spec).report().rival
    aws.scaling.suspend_processes(AutoScalingGroupName="pool", ScalingProcesses=["AZRebalance"])
    assert provider_for(spec).report().rival == ""
    aws.scaling.put_scheduled_update_group_action(AutoScalingGroupName="pool", ScheduledActionName="nightly", MaxSize=1)
    assert "nightly" in provider_for(spec).report().rival
    aws.scaling.put_scaling_policy(AutoScalingGroupName="pool", PolicyName="by-cpu", ScalingAdjustment=1)
    assert "by-cpu" in provider_for(spec).report().rival


def test_errors_are_typed(aws):
    with pytest.raises(ProviderError, match="no Auto Scaling group absent in us-east-1"):
        provider_for({"aws": {"autoScalingGroup": "absent", "region": "us-east-1"}}).report()
    with pytest.raises(ProviderError, match="no AWS region"):
        provider_for({"aws": {"autoScalingGroup": "pool"}}).report()
    provider = provider_for(aws.add_group("pool"))
    for refusal, error in (((400, "Throttling"), ThrottledError), ((403, "AccessDenied"), PermissionDeniedError)):
        aws.before["SetDesiredCapacity"] = lambda refusal=refusal: setattr(aws, "refusal", refusal)
        with pytest.raises(error, match=refusal[1]):
            provider.grow(1)
        aws.refusal = None


def test_template_from_eks_and_tags(aws):
    aws.eks.create_cluster(name="prod", roleArn=ROLE, resourcesVpcConfig={})
    taints = [GPU_TAINT | {"effect": "NO_SCHEDULE"}]
    aws.eks.create_nodegroup(
        clusterName="prod", nodegroupName="l4", subnets=["a"], nodeRole=ROLE, labels={"team": "ml"}, taints=taints
    )
    tags = {"eks:cluster-name": "prod", "eks:nodegroup-name": "l4", f"{TAG}label/tier": "gold"}
    tags |= {f"{TAG}taint/own": "ml:NoExecute", f"{TAG}taint/bad": "ml", f"{TAG}resources/ephemeral-storage": "100Gi"}
    template = to_plain(provider_for(aws.add_group("pool", tags=tags)).template())
    assert (template["instanceType"], template["allocatable"]) == ("g6.xlarge", {"ephemeral-storage": "100Gi"})
    assert template["taints"] == [GPU_TAINT, {"key": "own", "value": "ml", "effect": "NoExecute"}]
    expected = {"team": "ml", "tier": "gold", "eks.amazonaws.com/nodegroup": "l4", ZONE: "us-east-1a"}
    assert template["labels"].items() >= expected.items()


def test_template_of_a_type_that_the_catalog_lacks(aws, monkeypatch):
    monkeypatch.setattr("gpuscale.providers.aws.template.find_instance_type", lambda _: None)
    template = provider_for(aws.add_group("pool", "g5g.xlarge", zones="ab")).template()
    assert (template.allocatable["cpu"].text, template.gpus.count) == ("3920m", 1)
    assert (template.labels["kubernetes.io/arch"], ZONE in template.labels) == ("arm64", False)
