"""A swap that a controller holds is checked again on every step."""

import pytest

from gpuscale.clusterstate.memory import ControllerMemory, Replacement, Swap
from tests.builders import JUST_NOW, ZONE, group, node, plan_of, pod, policy
from tests.planning.scale_down.scenes import BIG, H100, L4, LEFT, ON, SMALL, SWAPPED, aged, consolidated, waiting_for

FULL = [BIG, node("h", "big", 8), pod("p", on="h", gpus=8)]
CHEAP = group("small", 1, H100)


def holding(*swaps, **more):
    return ControllerMemory(swaps=swaps, **{"may_search": False, **more})


def swap_of_h(*replacements, to=0, **more):
    return Swap(("h",), replacements, {"default/p": to}, **more)


@pytest.mark.parametrize(
    ("others", "removed"),
    [
        ([], {"h": "replaced", "i": "replaced"}),
        ([pod("job", on="i", owner="Job")], {"new": "empty"}),
        ([pod("job", on="i", owner="Job"), pod("landed", on="new", owner="Job")], {"h": "replaced"}),
        ([node("new", "four", 4, ready=False)], {"new": "unready"}),
    ],
)
def test_a_swap_is_judged_again_once_its_node_is_there(others, removed):
    there = [[node(name, "small", 1), pod(f"on-{name}", on=name, gpus=1)] for name in "hi"]
    swap = Swap(("h", "i"), (Replacement("four", 0, "new"),), {"default/on-h": 0, "default/on-i": 0}, paid_for=True)
    groups = [group("four", 1.5, {"model": "L4", "count": 4}), SMALL, node("new", "four", 4)]
    state = ControllerMemory(swaps=(swap,), may_search=False)
    assert consolidated(groups, there, others, state=state) == ({}, removed)


def test_a_waiting_swap_that_has_only_an_expendable_pod_left_buys_nothing():
    """It was planned with p on the new node and e on k. Since then, p and k have gone."""
    swap = Swap(("h",), (Replacement("small"),), {"default/p": 0, "default/e": "k"})
    there = [BIG, SMALL, node("h", "big", 8), pod("e", on="h", gpus=1, priority=-99)]
    assert consolidated(there, state=ControllerMemory(swaps=(swap,), may_search=False))[0] == {}


def test_the_last_node_of_a_swap_tells_what_the_whole_swap_saves():
    """Of the three nodes that the new one replaces, two have gone."""
    swap = Swap(("s",), (Replacement("four", 0, "new"),), {"default/p": 0}, paid_for=True, saving=1)
    groups = [group("four", 2, {"model": "L4", "count": 4}), SMALL]
    there = [node("s", "small", 1), pod("p", on="s", gpus=1), node("new", "four", 4), pod("moved", on="new", gpus=3)]
    made = plan_of(policy(consolidation=ON), groups, there, state=ControllerMemory(swaps=(swap,), may_search=False))
    assert made.scale_down[0].summary.endswith("saves $1.00/h")


@pytest.mark.parametrize(("asked", "outcome"), [(None, SWAPPED), (0, LEFT)])
def test_a_replacement_that_was_asked_for_and_is_not_coming_is_not_bought_again(asked, outcome):
    assert consolidated(FULL, CHEAP, state=holding(swap_of_h(Replacement("small", asked)))) == outcome


def test_a_swap_is_called_off_whole_if_one_of_its_replacements_is_not_coming():
    there = [FULL, CHEAP, node("i", "big", 8), pod("q", on="i", gpus=8), node("new", "small", 8)]
    replacements = Replacement("small", 0, "new"), Replacement("small", 0)
    swap = Swap(("h", "i"), replacements, {"default/p": 0, "default/q": 1}, paid_for=True)
    assert consolidated(there, state=holding(swap)) == ({}, {"new": "empty"})


def test_a_replacement_that_has_withdrawn_its_devices_calls_the_swap_off():
    broken = node("new", "small", annotations={"gpuscale.dev/devices-seen": "true"})
    there = [BIG, CHEAP, node("h", "big", 8), pod("p", on="h"), broken]
    swap = swap_of_h(Replacement("small", 0, "new"), paid_for=True)
    assert consolidated(there, state=holding(swap)) == LEFT


def test_one_upcoming_node_is_the_replacement_of_only_one_swap():
    there = [BIG, CHEAP, node("h", "big", 8), pod("p", on="h", gpus=5), node("i", "big", 8), pod("q", on="i", gpus=3)]
    there.append(node("new", "small", created=JUST_NOW))
    swaps = [
        Swap((on,), (Replacement("small", 0),), {key: 0}, True) for on, key in (("h", "default/p"), ("i", "default/q"))
    ]
    assert list(consolidated(there, state=holding(*swaps))[1]) == ["h"]


def test_a_replacement_that_is_not_needed_any_more_leaves_its_room_under_a_limit():
    there = [FULL, CHEAP, node("spare", gpus=8), node("i", "big", 8), pod("q", on="i", gpus=8)]
    swaps = swap_of_h(Replacement("small"), to="spare"), Swap(("i",), (Replacement("small"),), {"default/q": 0})
    assert consolidated(there, state=holding(*swaps), limits={"nodes": {"max": 4}})[0] == {"small": 1}


def test_a_node_that_has_emptied_by_itself_does_not_pay_for_a_swap():
    there = [BIG, SMALL, group("four", 2, L4), node("h", "big", 8), node("s", "small", 1), pod("p", on="s", gpus=1)]
    swap = Swap(("h", "s"), (Replacement("four"),), {"default/p": 0})
    assert consolidated(there, state=holding(swap)) == ({}, {"h": "empty"})


@pytest.mark.parametrize(
    "swap", [Swap(("s",), (), {"default/p": "h"}), Swap(("s",), (Replacement("big", node="h"),), {"default/p": 0})]
)
def test_a_pod_is_not_sent_to_an_expensive_node_that_has_emptied_since(swap):
    there = [BIG, SMALL, node("h", "big", 8), node("s", "small", 1), pod("p", on="s", gpus=1)]
    assert consolidated(there, state=holding(swap)) == ({}, {"h": "empty"})


@pytest.mark.parametrize(("evicting", "goes"), [({"h"}, True), (set(), False)])
def test_a_swap_that_has_begun_to_evict_goes_on_though_it_no_longer_pays(evicting, goes):
    there = [FULL, group("small", 40, H100), node("new", "small", 8)]
    state = holding(swap_of_h(Replacement("small", 0, "new"), paid_for=True), evicting=evicting)
    assert ("h" in consolidated(there, state=state)[1]) == goes


@pytest.mark.parametrize("to", ["spare", "gone", 0])
@pytest.mark.parametrize(("zone", "goes"), [("y", True), ("x", False)])
def test_a_replica_is_sent_to_no_other_zone_on_a_later_step(to, zone, goes):
    there = [BIG, node("h", "big", 8, labels={ZONE: "y"}), pod("p", on="h", gpus=8), pod("sibling", on="elsewhere")]
    there += [CHEAP, node("spare", "small" if to == 0 else None, 8, labels={ZONE: zone})]
    swap = swap_of_h(*[Replacement("small", 0, "spare")] * (to == 0), to=to)
    assert ("h" in consolidated(there, state=holding(swap))[1]) == goes


def test_a_replacement_is_not_bought_in_another_zone():
    there = [BIG, node("h", "big", 8, labels={ZONE: "y"}), pod("p", on="h", gpus=8), pod("sibling", on="elsewhere")]
    there += [node("i", "big", 8, labels={ZONE: "y"}), pod("q", on="i", gpus=8)]
    groups = [
        group(f"small-{z}", price, H100 | {"count": 16}, {"labels": {ZONE: z}}) for z, price in (("x", 1), ("y", 20))
    ]
    assert consolidated(there, groups)[0] == {"small-y": 1}


def test_a_young_replica_stays_in_its_swap_when_a_sibling_is_evicted():
    there = [waiting_for(BIG, "moved", "default/ReplicaSet/app"), CHEAP, node("h", "big", 8)]
    state = holding(swap_of_h(Replacement("small")))
    assert consolidated(there, aged(pod("p", on="h", gpus=1), 30), state=state) == SWAPPED


@pytest.mark.parametrize("held", ["a", "b"])
def test_a_search_that_finds_nothing_better_leaves_the_choice_as_it_is(held):
    nodes = [[node(name, "small", 1), pod(name, on=name, gpus=1)] for name in "ab"]
    state = holding(Swap((held,), (), {f"default/{held}": "spare"}), may_search=True)
    assert list(consolidated(SMALL, nodes, node("spare", gpus=1), state=state)[1]) == [held]
