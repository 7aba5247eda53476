"""Keeping a gang together."""

import pytest

from tests.builders import JUST_NOW, ZONE, group, node, obj, plan_of, pod, pods, policy

IN_DEFAULT = {"namespace": "default"}
KUEUE, RACK = "kueue.x-k8s.io/podset-", "example.com/rack"


def zone(name, most=10, price=1.0, **labels):
    return group(name, price, {"count": 8}, {"labels": {ZONE: name[0], **labels}}, maxSize=most)


def gang(count=4, name="t", annotations=None, **fields):
    return pods(
        name, count, gpus=8, owner="Job", annotations={"gpuscale.dev/gang": name[0], **(annotations or {})}, **fields
    )


def added(*objects):
    return {up.group: up.add for up in plan_of(*objects).scale_up}


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        ([zone("a"), zone("b")], {"a": 4}),
        ([zone("a", 3), zone("b")], {"b": 4}),
        ([zone("a", 3), zone("b", price=1.5)], {"b": 4}),
        ([zone("a", 3), zone("b", price=9)], {"a": 3, "b": 1}),
        ([zone("a", 2), zone("b", 2)], {"a": 2, "b": 2}),
        ([zone("a1", 2), zone("a2", 2, 1.1), zone("b", 2)], {"a1": 2, "a2": 2}),
    ],
)
def test_a_gang_prefers_one_zone_within_reason(groups, expected):
    assert added(groups, gang()) == expected


def test_gangs_take_the_zones_in_turn_and_loose_pods_are_still_kept_level():
    assert added(zone("a"), zone("b"), gang(4, "x"), gang(4, "y")) == {"a": 4, "b": 4}
    assert added(zone("a"), zone("b"), pods("p", 4, gpus=8)) == {"a": 2, "b": 2}
    assert added(zone("a"), zone("b"), gang(annotations={f"{KUEUE}unconstrained-topology": "true"})) == {"a": 2, "b": 2}


def test_the_priority_expander_chooses_the_zone():
    rules = policy(expanders=["priority"], priorities=[{"priority": 9, "groups": ["b", "c"]}])
    assert added(zone("a"), zone("b", 3, 1.1), zone("c", 4, 1.1), rules, gang()) == {"c": 4}


def test_the_rest_of_a_gang_follows_its_running_members():
    there = [node("n", "b", 8, {ZONE: "b"}), gang(1, "t-on", on="n")]
    assert added(zone("a"), zone("b"), there, gang(3)) == {"b": 3}


@pytest.mark.parametrize("state", [{}, {"gpus": 0, "created": JUST_NOW}])
def test_a_gang_that_has_nodes_in_two_zones_gets_no_others(state):
    nodes = [node(f"{z}{i}", z, **{"gpus": 8, "labels": {ZONE: z}, **state}) for z in "ab" for i in range(2)]
    assert added(zone("a"), zone("b"), nodes, gang()) == {}


def test_a_required_domain_is_the_one_that_needs_the_fewest_new_nodes():
    there = [node("cpu", labels={ZONE: "a"}), [node(f"b{i}", "b", 8, {ZONE: "b"}) for i in range(3)]]
    assert added(zone("a"), zone("b"), there, gang(annotations={f"{KUEUE}required-topology": ZONE})) == {"b": 1}


def kai(**spec):
    return obj("scheduling.run.ai/v2alpha2", "PodGroup", "t", IN_DEFAULT, spec={"minMember": 4, **spec})


def volcano(**spec):
    spec = {"minMember": 4, **spec}
    return obj("scheduling.volcano.sh/v1beta1", "PodGroup", "t", IN_DEFAULT, spec=spec, status={"phase": "Inqueue"})


def hyper_node(name, tier, kind="Node", **selector):
    return obj(
        "topology.volcano.sh/v1alpha1",
        "HyperNode",
        name,
        spec={"tier": tier, "members": [{"type": kind, "selector": selector}]},
    )


IN_KAI, IN_VOLCANO = {"pod-group-name": "t"}, {"scheduling.k8s.io/group-name": "t"}
RACKS = [hyper_node(f"r{i}", 1, labelMatch={"matchLabels": {RACK: f"r{i}"}}) for i in (1, 2)]
LWS = "leaderworkerset.sigs.k8s.io/"


def racks(first, second):
    return [zone("a1", first, **{RACK: "r1"}), zone("a2", second, **{RACK: "r2"})]


@pytest.mark.parametrize(
    "members",
    [
        gang(annotations={f"{KUEUE}required-topology": RACK}),
        gang(annotations={"gpuscale.dev/gang-topology": RACK}),
        pods("t", 4, gpus=8, owner="Job", annotations={f"{KUEUE}required-topology": RACK}),
        pods(
            "t",
            4,
            gpus=8,
            labels={f"{LWS}name": "t", f"{LWS}group-index": "0"},
            annotations={f"{LWS}exclusive-topology": RACK},
        ),
        [kai(topologyConstraint={"requiredTopologyLevel": RACK}), gang(annotations=IN_KAI)],
        [volcano(networkTopology={"mode": "hard", "highestTierAllowed": 1}), RACKS, gang(annotations=IN_VOLCANO)],
    ],
)
def test_a_required_domain_is_never_split(members):
    assert added(racks(3, 4), members) == {"a2": 4}
    made = plan_of(racks(3, 3), members)
    assert (made.scale_up, {each.cause for each in made.waiting}) == ([], {"gang-does-not-fit"})


@pytest.mark.parametrize(
    "members",
    [
        gang(annotations={f"{KUEUE}preferred-topology": RACK}),
        [kai(topologyConstraint={"preferredTopologyLevel": RACK}), gang(annotations=IN_KAI)],
    ],
)
def test_a_preferred_one_is_split_if_need_be(members):
    assert (added(racks(3, 4), members), added(racks(3, 3), members)) == ({"a2": 4}, {"a1": 3, "a2": 1})


def halves(labels, annotations):
    return [gang(2, f"t{i}", annotations, labels=dict.fromkeys(labels, f"{i}")) for i in range(2)]


SUB_GROUPS = [{"name": f"{i}", "topologyConstraint": {"requiredTopologyLevel": RACK}} for i in range(2)]
POLICY = {"name": "part", "matchLabelKeys": ["part"], "networkTopology": {"highestTierAllowed": 1}}


@pytest.mark.parametrize(
    "members",
    [
        halves(["kueue.x-k8s.io/podset"], {f"{KUEUE}required-topology": RACK}),
        gang(annotations={f"{KUEUE}slice-required-topology": RACK, f"{KUEUE}slice-size": "2"}),
        halves(["jobset.sigs.k8s.io/job-index"], {"alpha.jobset.sigs.k8s.io/exclusive-topology": RACK}),
        halves([f"{LWS}subgroup-index"], {f"{LWS}subgroup-exclusive-topology": RACK}),
        [kai(subGroups=SUB_GROUPS), halves(["kai.scheduler/subgroup-name"], IN_KAI)],
        [volcano(subGroupPolicy=[POLICY]), RACKS, halves(["part"], IN_VOLCANO)],
    ],
)
def test_each_part_of_a_gang_may_have_a_domain_of_its_own(members):
    assert (added(racks(3, 3), members), added(racks(3, 1), members)) == ({"a1": 2, "a2": 2}, {})


def test_pod_sets_of_one_kueue_group_share_their_domain():
    members = halves(["kueue.x-k8s.io/podset"], {f"{KUEUE}required-topology": RACK, f"{KUEUE}group-name": "both"})
    assert added(racks(3, 3), members) == {}


def test_a_higher_tier_of_hyper_nodes_holds_those_below():
    above = hyper_node("spine", 2, "HyperNode", regexMatch={"pattern": "^r[0-9]"})
    members = [volcano(networkTopology={"highestTierAllowed": 2}), gang(annotations=IN_VOLCANO)]
    assert added(racks(3, 3), RACKS, above, members) == {"a1": 3, "a2": 1}


def test_a_hyper_node_that_names_its_nodes_gets_no_new_one_and_with_none_a_zone_stands_in():
    members = [volcano(networkTopology={"highestTierAllowed": 1}), gang(annotations=IN_VOLCANO)]
    assert added(zone("a"), node("n", "a", 8), hyper_node("r", 1, exactMatch={"name": "n"}), members) == {}
    assert added(zone("a", 3), zone("b", 3), members) == {}
    assert added(zone("a", 3), zone("b", 4), members) == {"b": 4}


def test_a_member_that_selects_another_zone_is_not_overruled():
    elsewhere = pod("t-x", gpus=8, annotations={"gpuscale.dev/gang": "t"}, nodeSelector={ZONE: "b"})
    assert added(zone("a"), zone("b", 3, 1.1), gang(3), elsewhere) == {"a": 3, "b": 1}


def test_workers_keep_to_one_zone_though_their_launcher_cannot():
    launcher = pod("t-launcher", owner="Job", annotations={"gpuscale.dev/gang": "t"}, nodeSelector={ZONE: "c"})
    assert added(zone("a"), zone("b"), node("cpu", labels={ZONE: "c"}), launcher, gang()) == {"a": 4}


def exclusive(key, value):
    """As the operators' webhooks write it."""

    def terms(*rules):
        term = {"topologyKey": ZONE, "labelSelector": {"matchExpressions": [{"key": key, **rule} for rule in rules]}}
        return {"requiredDuringSchedulingIgnoredDuringExecution": [term]}

    return {
        "podAffinity": terms({"operator": "In", "values": [value]}),
        "podAntiAffinity": terms({"operator": "Exists"}, {"operator": "NotIn", "values": [value]}),
    }


@pytest.mark.parametrize(("most", "expected"), [((2, 2), {"a": 1, "b": 1}), ((3, 1), {})])
def test_each_job_of_a_job_set_needs_a_domain_for_its_own_followers(most, expected):
    js = "jobset.sigs.k8s.io/"
    jobs = [{"name": "w", "replicas": 2, "template": {"spec": {"parallelism": 2}}}]
    job_set = obj("jobset.x-k8s.io/v1alpha2", "JobSet", "t", IN_DEFAULT, spec={"replicatedJobs": jobs})
    leaders = [
        pod(
            f"t-w-{i}-0",
            gpus=8,
            labels={f"{js}jobset-name": "t", f"{js}replicatedjob-name": "w", f"{js}job-index": i, f"{js}job-key": i},
            annotations={f"alpha.{js}exclusive-topology": ZONE},
            affinity=exclusive(f"{js}job-key", i),
        )
        for i in "01"
    ]
    assert added(zone("a", most[0]), zone("b", most[1]), job_set, leaders) == expected


@pytest.mark.parametrize(("size", "most", "nodes"), [(4, (2, 2), 1), (4, (3, 1), 0), (5, (3, 2), 1), (5, (2, 2), 0)])
def test_so_does_each_subgroup_of_a_leader_worker_set(size, most, nodes):
    labels = {"name": "t", "group-index": "0", "subgroup-index": "0", "subgroup-key": "k"}
    notes = {"size": str(size), "subgroup-size": "2", "subgroup-exclusive-topology": ZONE}
    labels, notes = ({LWS + key: value for key, value in each.items()} for each in (labels, notes))
    leader = pod("t-0", gpus=8, labels=labels, annotations=notes, affinity=exclusive(f"{LWS}subgroup-key", "k"))
    assert sum(added(zone("a", most[0]), zone("b", most[1]), leader).values()) == nodes


def test_a_gang_whose_required_label_nothing_has_gets_no_nodes():
    assert added(zone("a"), gang(annotations={"gpuscale.dev/gang-topology": RACK})) == {}


@pytest.mark.parametrize(("most", "expected"), [(4, {"a": 1}), (3, {})])
def test_a_guess_is_tested_only_for_a_gang_that_it_would_complete(most, expected):
    assert added(zone("a", most), gang(limits={"ephemeral-storage": "1Gi"})) == expected


@pytest.mark.parametrize(
    ("others", "wishes"),
    [
        ([zone("b", 2)], {"annotations": {"gpuscale.dev/gang-topology": ZONE}}),
        ([zone("b", 2), policy(limits={"nodes": {"max": 3}})], {}),
        (
            [group("c", 1, {"count": 8}, {"varyingLabels": {ZONE: ["c", "d"]}})],
            {"nodeSelector": {ZONE: "c"}, "limits": {}},
        ),
    ],
)
def test_nor_for_one_that_no_zone_or_limit_would_hold_or_that_one_node_cannot_settle(others, wishes):
    assert added(zone("a", 2), others, gang(**{"limits": {"ephemeral-storage": "1Gi"}, **wishes})) == {}
