import pytest

from gpuscale.providers import PermissionDeniedError, ProviderError, ThrottledError
from tests.providers.aws_bed import NO_CAPACITY
from tests.providers.beds import provider_for, staying

LAUNCH = "Launching a new EC2 instance"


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
    assert len(aws.sent("TerminateInstanceInAutoScalingGroup")) == 1
    provider.grow(6)
    provider.grow(4)
    assert [call["DesiredCapacity"] for call in aws.sent("SetDesiredCapacity")] == ["6"]


def test_the_sdk_does_not_repeat_a_termination(aws):
    provider = provider_for(aws.add_group("pool", DesiredCapacity=2))
    aws.wire.cut()
    with pytest.raises(ProviderError):
        provider.delete(staying(provider)[0])
    assert len(aws.sent("TerminateInstanceInAutoScalingGroup")) == 1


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


def test_a_managed_node_group_keeps_its_zone_rebalancing(aws):
    assert provider_for(aws.add_node_group("l4", zones="ab")).report().rival == ""
