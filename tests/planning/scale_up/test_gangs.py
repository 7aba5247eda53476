import pytest

from tests.builders import (
    ZONE,
    group,
    node,
    obj,
    pod,
    pods,
)
from tests.planning.scale_up.scenes import H100, outcome, zoned

GANGS = {
    "kubernetes": lambda n: (
        [obj("scheduling.k8s.io/v1alpha2", "PodGroup", "g", spec={"schedulingPolicy": {"gang": {"minCount": n}}})],
        {"schedulingGroup": {"podGroupName": "g"}},
    ),
    "kubernetes-1.35": lambda n: (
        [
            obj(
                "scheduling.k8s.io/v1alpha1",
                "Workload",
                "w",
                spec={"podGroups": [{"name": "g", "policy": {"gang": {"minCount": n}}}]},
            )
        ],
        {"workloadRef": {"name": "w", "podGroup": "g"}},
    ),
    "coscheduling": lambda n: (
        [obj("scheduling.x-k8s.io/v1alpha1", "PodGroup", "g", spec={"minMember": n})],
        {"labels": {"scheduling.x-k8s.io/pod-group": "g"}},
    ),
    "volcano": lambda n: (
        [obj("scheduling.volcano.sh/v1beta1", "PodGroup", "g", spec={"minMember": n})],
        {"annotations": {"scheduling.k8s.io/group-name": "g"}},
    ),
    "kueue": lambda n: (
        [],
        {
            "labels": {"kueue.x-k8s.io/pod-group-name": "g"},
            "annotations": {"kueue.x-k8s.io/pod-group-total-count": str(n)},
        },
    ),
}


@pytest.mark.parametrize("flavour", GANGS)
@pytest.mark.parametrize(
    ("least", "members", "running", "expected"),
    [
        (3, 3, 0, ({"h": 3}, {})),
        (4, 4, 0, ({}, {"gang-does-not-fit": 4})),
        (3, 2, 0, ({}, {"gang-does-not-fit": 2})),
        (3, 4, 0, ({"h": 3}, {"group-at-max": 1})),
        (4, 3, 1, ({"h": 3}, {})),
    ],
)
def test_gangs(flavour, least, members, running, expected):
    objects, marks = GANGS[flavour](least)
    started = [node("n", gpus=8), pod("first", on="n", gpus=8, **marks)] * running
    assert (
        outcome(group("h", gpus=H100, maxSize=3), objects, started, pods("rank", members, gpus=8, **marks)) == expected
    )


def test_a_gang_that_cannot_be_completed_takes_nothing_from_other_pods():
    objects, marks = GANGS["coscheduling"](4)
    assert outcome(group("h", gpus=H100, maxSize=3), objects, pods("rank", 4, gpus=8, **marks), pod("p", gpus=1))[
        0
    ] == {"h": 1}


def test_a_queue_that_has_not_admitted_a_gang_holds_its_purchase():
    (pod_group,), marks = GANGS["volcano"](2)
    assert outcome(
        group("h", gpus=H100), pod_group | {"status": {"phase": "Pending"}}, pods("rank", 2, gpus=8, **marks)
    ) == ({}, {"scheduling-gated": 2})


def test_a_gang_with_a_topology_stays_in_one_domain():
    (pod_group,), marks = GANGS["kubernetes"](3)
    pod_group["spec"]["schedulingConstraints"] = {"topology": [{"key": ZONE}]}
    assert outcome(zoned("a", maxSize=2), zoned("b", maxSize=3), pod_group, pods("rank", 3, gpus=1, **marks)) == (
        {"in-b": 3},
        {},
    )
