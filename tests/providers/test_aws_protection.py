"""Scale-in protection covers the running instances while a request is taken back, and no longer."""

from types import SimpleNamespace

import pytest

from gpuscale.providers import PermissionDeniedError, ProviderError, ThrottledError
from tests.providers.beds import fence_until, provider_for, staying

LAUNCH = "Launching a new EC2 instance: i-0abc"


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1.0)
    monkeypatch.setattr("gpuscale.providers.aws.protection.time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def short_of_stock(aws, running=1):
    aws.run_out(running)
    spec = aws.add_group("pool", MaxSize=100)
    provider_for(spec).grow(running + 3)
    aws.calls.clear()
    aws.wire.writes = 0
    return spec


def protected(aws):
    return [each["InstanceId"] for each in aws.described("pool")["Instances"] if each["ProtectedFromScaleIn"]]


def tags(aws):
    return [tag["Value"] for tag in aws.described("pool")["Tags"]]


def writes(aws):
    return [c.get("DesiredCapacity") or c["ProtectedFromScaleIn"] for c in aws.calls if c["Action"].startswith("Set")]


def protect_by_hand(aws):
    instance = aws.described("pool")["Instances"][0]["InstanceId"]
    aws.scaling.set_instance_protection(AutoScalingGroupName="pool", InstanceIds=[instance], ProtectedFromScaleIn=True)
    return instance


def cut_short(aws, spec, allowed):
    aws.wire.writes = 0
    with pytest.raises(ProviderError, match="lease"):
        provider_for(spec, fence=fence_until(lambda: aws.wire.writes >= allowed)).take_back()


def report_twice(provider, clock):
    provider.report()
    clock.now += 30
    return provider.report()


def test_taking_back_leaves_room_for_a_launch_that_slips_in(aws):
    spec = short_of_stock(aws)
    aws.before["SetDesiredCapacity"] = lambda: aws.note(LAUNCH, "PreInService")
    provider_for(spec).take_back()
    assert (writes(aws), protected(aws), tags(aws)) == (["true", "1", "2", "false"], [], [])


@pytest.mark.parametrize("allowed", range(4))
def test_taking_back_stops_at_a_refusal_and_leaves_running_instances_protected(aws, allowed):
    spec = short_of_stock(aws)
    aws.before["SetDesiredCapacity"] = lambda: aws.note(LAUNCH, "PreInService")
    cut_short(aws, spec, allowed)
    assert writes(aws) == ["true", "1", "2"][:allowed]
    successor = provider_for(spec)
    successor.delete(staying(successor)[0])
    assert staying(successor) == []


def test_the_sdks_retry_is_fenced(aws):
    spec = short_of_stock(aws)
    aws.wire.cut(arrives=False)
    with pytest.raises(ProviderError, match="lease"):
        provider_for(spec, fence=fence_until(lambda: aws.sent("SetInstanceProtection"))).take_back()
    assert len(aws.sent("SetInstanceProtection")) == 1


@pytest.mark.parametrize("read", ["DescribeAutoScalingGroups", "DescribeScalingActivities"])
@pytest.mark.parametrize("tagging", [None, (403, "AccessDenied"), (400, "LimitExceeded")])
def test_after_a_throttled_read_the_next_report_turns_it_off(aws, monkeypatch, read, tagging):
    monkeypatch.setattr("botocore.endpoint.time", SimpleNamespace(sleep=lambda _: None))
    provider = provider_for(short_of_stock(aws))
    aws.refusals["CreateOrUpdateTags"] = tagging
    aws.before["SetDesiredCapacity"] = lambda: aws.refusals.update({read: (400, "Throttling")})
    with pytest.raises(ThrottledError):
        provider.take_back()
    del aws.refusals[read]
    assert len(protected(aws)) == 1
    assert (provider.report().target, protected(aws), tags(aws)) == (1, [], [])


@pytest.mark.parametrize("allowed", [2, 3])
def test_a_successor_turns_off_all_that_was_left_but_the_users_own(aws, clock, allowed):
    spec = short_of_stock(aws, 60)
    users = protect_by_hand(aws)
    cut_short(aws, spec, allowed)
    assert max(map(len, tags(aws))) <= 256
    successor = provider_for(spec)
    successor.report()
    assert len(protected(aws)) == 60  # the predecessor's resize may still land
    clock.now += 30
    successor.report()
    assert (protected(aws), tags(aws)) == ([users], [])


def test_it_stays_on_while_the_capacity_does_not_cover_a_launch(aws, clock):
    spec = short_of_stock(aws)
    aws.before["SetDesiredCapacity"] = lambda: aws.note(LAUNCH, "PreInService")
    cut_short(aws, spec, 2)
    successor = provider_for(spec)
    assert (report_twice(successor, clock).target, len(protected(aws))) == (1, 1)
    aws.activities.clear()
    assert (successor.report().target, protected(aws)) == (1, [])


def test_it_stays_on_while_a_resize_with_no_reply_may_still_land(aws, clock):
    provider = provider_for(short_of_stock(aws))
    aws.wire.cut(2, arrives=False)
    with pytest.raises(ProviderError):
        provider.take_back()
    assert (provider.report().target, len(protected(aws))) == (4, 1)
    clock.now += 30
    assert (provider.report().target, protected(aws)) == (4, [])


def test_a_dry_run_reports_and_leaves_it(aws, clock):
    spec = short_of_stock(aws)
    cut_short(aws, spec, 2)
    report = report_twice(provider_for(spec, fence=fence_until(lambda: True)), clock)
    assert (report.target, len(protected(aws)), len(tags(aws))) == (1, 1, 1)


def test_an_instance_that_has_gone_meanwhile_is_left_out(aws, clock):
    spec = short_of_stock(aws, 2)
    cut_short(aws, spec, 2)
    successor = provider_for(spec)
    successor.delete(staying(successor)[0])
    assert (report_twice(successor, clock).target, protected(aws), tags(aws)) == (1, [], [])


def test_a_tag_that_lingers_does_not_undo_what_the_user_sets_later(aws, clock):
    provider = provider_for(short_of_stock(aws))
    aws.refusals["DeleteTags"] = 403, "AccessDenied"
    with pytest.raises(PermissionDeniedError, match="DeleteTags"):
        provider.take_back()
    users = protect_by_hand(aws)
    report_twice(provider, clock)
    assert protected(aws) == [users]
