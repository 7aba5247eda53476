from types import SimpleNamespace

import pytest

from gpuscale.clusterstate.memory import ControllerMemory
from gpuscale.control.live.other_autoscalers import OtherAutoscalers
from gpuscale.planning.planner import Planner
from tests.builders import NOW_SECONDS, group, node, plan_of, snapshot_of

CANDIDATE, TO_BE_DELETED = "DeletionCandidateOfClusterAutoscaler", "ToBeDeletedByClusterAutoscaler"
EFFECTS = {CANDIDATE: "PreferNoSchedule", TO_BE_DELETED: "NoSchedule"}
SIGN = "Cluster Autoscaler has tainted its node a"
NOW = int(NOW_SECONDS)


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=NOW)
    monkeypatch.setattr("time.time", lambda: clock.now)
    return clock


def cluster(key, value, **fields):
    taint = {"key": key, "value": str(value), "effect": EFFECTS[key]}
    return group("g", provider={"aws": {"autoScalingGroup": "eks-g"}}), node("a", "g", taints=[taint], **fields)


def tainted(key, value, **fields):
    return Planner(snapshot_of(cluster(key, value, **fields))).cluster_state(ControllerMemory(), NOW).groups["g"]


def detector(status=None):
    return OtherAutoscalers(SimpleNamespace(find=lambda _: status))


@pytest.mark.parametrize("key", EFFECTS)
@pytest.mark.parametrize(("age", "sign"), [(0, SIGN), (1799, SIGN), (1800, ""), (NOW - 1, "")])
def test_a_taint_counts_for_half_an_hour_from_the_time_in_its_value(clock, key, age, sign):
    assert detector().of(tainted(key, NOW - age)) == sign


@pytest.mark.parametrize("value", ["", "true", NOW + 10**6, "9" * 63])
def test_with_no_usable_time_it_counts_from_when_it_was_first_seen(clock, value):
    others, leftover = detector(), tainted(CANDIDATE, value)
    assert others.of(leftover) == SIGN
    clock.now += 1800
    assert (others.of(leftover), others.of(tainted(CANDIDATE, clock.now))) == ("", SIGN)


def test_the_other_signs_outlast_a_taint(clock):
    annotations = {"cluster-autoscaler.kubernetes.io/last-updated": "2026-01-01 00:59:50.1 +0000 UTC"}
    status = {"metadata": {"annotations": annotations}, "data": {"status": "nodeGroups:\n- name: eks-g"}}
    assert "cluster-autoscaler-status" in detector(status).of(tainted(CANDIDATE, 1))
    assert detector().of(tainted(CANDIDATE, 1, labels={"karpenter.sh/nodepool": "g"})) == "Karpenter owns its node a"


@pytest.mark.parametrize("key", EFFECTS)
def test_a_leftover_is_not_learned_and_does_not_keep_its_node(key):
    assert (tainted(key, 1).template.learned, tainted(key, 1).template.taints) == (True, ())
    assert [each.node for each in plan_of(cluster(key, 1)).scale_down] == ["a"]
