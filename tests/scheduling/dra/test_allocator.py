import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.builders import (
    GPU,
    NVIDIA,
    NVIDIA_CLASSES,
    claim_template,
    device,
    device_class,
    gpu,
    holder,
    mig_request,
    node,
    obj,
    partitionable,
    pod,
    request,
    resource_slice,
    selectors,
)
from tests.scheduling.verdicts import answers, causes, granted

NO = "cannot-allocate-claims"
OWN = f"device.attributes['{NVIDIA}']"
FOUR = resource_slice("n", [gpu(f"gpu-{i}", numa=numa) for i, numa in enumerate((0, 1, 1, 0))])
BROKEN = {"taints": [{"key": "xid", "effect": "NoSchedule"}]}


def ask(*requests, given=(FOUR,), constraints=()):
    return granted(
        node("n"), NVIDIA_CLASSES, given, claim_template("t", *requests, constraints=constraints), pod("it", claim="t")
    )


def alternatives(*counts):
    return {
        "name": "gpu",
        "firstAvailable": [{"name": f"of-{n}", "deviceClassName": NVIDIA, "count": n} for n in counts],
    }


@pytest.mark.parametrize(
    ("requests", "options", "expected"),
    [
        ([request(count=2)], {}, ["gpu-0", "gpu-1"]),
        ([request(count=4)], {"given": [FOUR, holder("h", "n", "gpu-2")]}, NO),
        (
            [request(count=4)],
            {"given": [FOUR, holder("h", "n", "gpu-2", result={"adminAccess": True})]},
            [f"gpu-{i}" for i in range(4)],
        ),
        ([request(adminAccess=True)], {"given": [FOUR, holder("h", "n", "gpu-0")]}, ["gpu-0"]),
        ([request(allocationMode="All", where=f"{OWN}.numa == 1")], {}, ["gpu-1", "gpu-2"]),
        ([request(allocationMode="All")], {"given": [FOUR, holder("h", "n", "gpu-2")]}, NO),
        ([request(allocationMode="All", where="false")], {}, NO),
        ([alternatives(8, 2, 1)], {}, ["gpu-0", "gpu-1"]),
        ([alternatives(4, 1), request("more")], {}, ["gpu-0", "gpu-1"]),
        ([request(count=2)], {"constraints": [{"matchAttribute": f"{NVIDIA}/numa"}]}, ["gpu-0", "gpu-3"]),
        ([request(count=3)], {"constraints": [{"distinctAttribute": f"{NVIDIA}/numa"}]}, NO),
        ([request(count=2)], {"constraints": [{"matchAttribute": f"{NVIDIA}/absent"}]}, NO),
        (
            [request("any", count=2), request("zero", count=2, where=f"{OWN}.numa == 0")],
            {},
            ["gpu-1", "gpu-2", "gpu-0", "gpu-3"],
        ),
        ([request(count=33)], {}, "larger-than-any-node"),
        ([request(device_class="absent")], {}, "device-class-missing"),
        ([request(allocationMode="Some")], {}, "unknown"),
        ([request(derivedAttributes=[{"name": "x"}])], {}, "unknown"),
        (
            [request()],
            {"given": [resource_slice("n", [gpu(fields={"nodeAllocatableResources": {"cpu": {}}})])]},
            "unknown",
        ),
        ([request()], {"given": [resource_slice("n", [gpu(fields=BROKEN), gpu("gpu-1")])]}, ["gpu-1"]),
        (
            [request(tolerations=[{"operator": "Exists"}])],
            {"given": [resource_slice("n", [gpu(fields=BROKEN)])]},
            ["gpu-0"],
        ),
        ([request()], {"given": [resource_slice("n", [gpu()], of=2)]}, NO),
        ([request(allocationMode="All")], {"given": [resource_slice("n", [gpu()], of=2)]}, "pool-incomplete"),
        ([request()], {"given": [FOUR, resource_slice("n", [gpu("new")], name="z", generation=2)]}, ["new"]),
        ([request()], {"given": [resource_slice("n", [gpu(), gpu()])]}, NO),
    ],
)
def test_allocation(requests, options, expected):
    assert ask(*requests, **options) == expected


@pytest.mark.parametrize(
    ("aim", "expected"),
    [
        ({"device": "gpu-0"}, ["gpu-1"]),
        ({}, NO),
        (None, ["gpu-0"]),
        ({"selectors": selectors(f"{OWN}.numa == 0")}, ["gpu-1"]),
    ],
)
def test_taint_rules(aim, expected):
    rule = obj(
        "resource.k8s.io/v1alpha3", "DeviceTaintRule", "r", spec={"deviceSelector": aim, "taint": BROKEN["taints"][0]}
    )
    assert ask(request(), given=[FOUR, rule]) == expected


def test_a_selector_fails_only_if_the_search_reaches_the_device():
    given, picky = [resource_slice("n", [gpu(numa=0), gpu("gpu-1")])], f"{OWN}.numa == 0"
    assert ask(request(where=picky), given=given) == ["gpu-0"]
    assert ask(request(where=picky, count=3), given=given) == "selector-error"


@pytest.mark.parametrize("split", [False, True])
def test_partitions_exclude_those_that_overlap(split):
    given = [partitionable("n", split=split), holder("h", "n", "gpu-0-mig-1g5gb-1")]
    assert ask(mig_request("3g.20gb"), given=given) == ["gpu-0-mig-3g20gb-4"]
    assert ask(mig_request("3g.20gb", count=2), given=given) == NO
    assert ask(mig_request("1g.5gb", count=7), given=given) == NO


def test_in_the_older_layout_counter_sets_are_named_within_their_slice():
    slices = partitionable("n", gpus=2)
    slices[1]["spec"]["sharedCounters"][0]["name"] = "gpu-0"
    for each in slices[1]["spec"]["devices"]:
        each["consumesCounters"][0]["counterSet"] = "gpu-0"
    assert ask(mig_request("7g.40gb", count=2), given=slices) == ["gpu-0-mig-7g40gb-0", "gpu-1-mig-7g40gb-0"]


@pytest.mark.parametrize(
    ("policy", "asked", "fits"),
    [
        (None, "10Gi", True),
        (None, "11Gi", False),
        (None, None, False),
        ({"default": "1Gi"}, None, True),
        ({"default": "4Gi", "validRange": {"min": "4Gi", "step": "4Gi"}}, "9Gi", False),
        ({"default": "4Gi", "validRange": {"min": "4Gi", "max": "8Gi"}}, "9Gi", False),
        ({"default": "4Gi", "validValues": ["4Gi", "10Gi"]}, "5Gi", True),
    ],
)
def test_consumable_capacity(policy, asked, fits):
    shared = resource_slice(
        "n", [gpu(memory={"value": "40Gi", "requestPolicy": policy}, fields={"allowMultipleAllocations": True})]
    )
    used = holder("h", "n", "gpu-0", result={"shareID": "s", "consumedCapacity": {"memory": "30Gi"}})
    wanted = request(**({"capacity": {"requests": {"memory": asked}}} if asked else {}))
    assert ask(wanted, given=[shared, used]) == (["gpu-0"] if fits else NO)


def test_list_attributes_match_on_a_common_member():
    devices = [gpu(f"gpu-{i}", lanes={"ints": lanes}) for i, lanes in enumerate(([1, 2], [2, 3], [3, 1], [2]))]
    found = ask(
        request(count=3), given=[resource_slice("n", devices)], constraints=[{"matchAttribute": f"{NVIDIA}/lanes"}]
    )
    assert found == ["gpu-0", "gpu-1", "gpu-3"]


def test_an_allocated_claim_ties_its_next_pod_to_its_node():
    sharer = pod("it", resourceClaims=[{"name": "gpu", "resourceClaimName": "h-devices"}])
    assert causes(node("n"), node("m"), NVIDIA_CLASSES, FOUR, holder("h", "n", "gpu-0"), sharer) == {
        "n": "fits",
        "m": NO,
    }


def test_a_multi_host_device_is_one_device_for_all_its_nodes():
    reach = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "rack", "operator": "In", "values": ["1"]}]}]}
    fabric = resource_slice(
        None, [device("link", fields={"nodeSelector": reach})], "fabric", pool="p", perDeviceNodeSelection=True
    )
    cluster = [
        node("a", labels={"rack": "1"}),
        node("b", labels={"rack": "1"}),
        node("c"),
        fabric,
        device_class("fabric"),
    ]
    cluster += [claim_template("t", request(device_class="fabric")), pod("it", claim="t")]
    assert causes(cluster) == {"a": "fits", "b": "fits", "c": NO}
    assert set(causes(cluster, holder("h", "a", "link", driver="fabric", pool="p")).values()) == {NO}


def test_an_extended_resource_is_served_by_the_plugin_or_else_by_dra():
    cluster = [node("plugin", gpus=1), node("n"), node("bare"), FOUR, device_class(NVIDIA, extendedResourceName=GPU)]
    assert causes(cluster, pod("it", gpus=2)) == {"plugin": "insufficient-resources", "n": "fits", "bare": NO}


def test_the_beta_shapes():
    old_slice = resource_slice("n", [{"name": "gpu-0", "basic": {"attributes": {"type": {"string": "gpu"}}}}])
    old_template = claim_template("t", {"name": "gpu", "deviceClassName": NVIDIA})
    old = [each | {"apiVersion": "resource.k8s.io/v1beta1"} for each in (old_slice, old_template)]
    assert granted(node("n"), NVIDIA_CLASSES, old, pod("it", claim="t")) == ["gpu-0"]


def test_a_search_that_runs_away_is_unknown_for_that_pod_alone():
    pigeonholes = resource_slice("n", [gpu(f"gpu-{i}", hole=i % 15, serial=i) for i in range(120)])
    hard = claim_template("hard", request(count=16), constraints=[{"distinctAttribute": f"{NVIDIA}/hole"}])
    cluster = [
        node("n"),
        NVIDIA_CLASSES,
        pigeonholes,
        hard,
        claim_template("easy"),
        pod("it", claim="hard"),
        pod("other", claim="easy"),
    ]
    assert "cut off" in answers(cluster)["n"][0].subject
    assert len(answers(cluster, of="default/other")["n"][0].picks) == 1


@given(
    st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2)), min_size=1, max_size=6),
    st.lists(st.tuples(st.integers(0, 2), st.integers(1, 3)), min_size=1, max_size=3),
    st.sampled_from([None, "matchAttribute", "distinctAttribute"]),
)
def test_the_shortcuts_never_change_the_first_fit(devices, wanted, rule):
    def by_brute_force():
        choices = [
            itertools.combinations([i for i, (size, _) in enumerate(devices) if size >= least], n)
            for least, n in wanted
        ]
        for choice in itertools.product(*choices):
            picks = [i for each in choice for i in each]
            roots = {devices[i][1] for i in picks}
            if len(set(picks)) == len(picks) and {None: True, "matchAttribute": len(roots) == 1}.get(
                rule, len(roots) == len(picks)
            ):
                return [f"gpu-{i}" for i in picks]
        return NO

    given = [resource_slice("n", [gpu(f"gpu-{i}", size=size, root=root) for i, (size, root) in enumerate(devices)])]
    requests = [request(f"r{i}", where=f"{OWN}.size >= {least}", count=n) for i, (least, n) in enumerate(wanted)]
    assert ask(*requests, given=given, constraints=[{rule: f"{NVIDIA}/root"}] if rule else []) == by_brute_force()
