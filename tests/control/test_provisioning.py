"""ProvisioningRequests, from the first condition to the last."""

import math

import pytest

from tests.control.scenes import once, running, said
from tests.faults.objects import ATOMIC, CHECK


def ask(world, count=3, request_class=ATOMIC, **fields):
    return world.add_app("train", count, gpus=4, kind="Job", request_class=request_class, **fields)


def conditions(app):
    found = app.request.status.get("conditions", ()) if app.request else ()
    return [(each["type"], each["status"], each["reason"]) for each in found]


ACCEPTED = ("Accepted", "True", "Accepted")


@pytest.mark.parametrize("hold", [None, {}])
def test_it_is_provisioned_only_once_the_gpus_are_up_and_its_pods_bring_no_more_nodes(world, hold):
    pool, app = world.add_pool("a", driver_time=60, hold=hold, zone="z1"), ask(world)
    world.start_replica()
    world.run(70)
    assert (len(world.cluster.nodes), conditions(app)) == (3, [ACCEPTED, ("Provisioned", "False", "NodesAreStarting")])
    world.run_until(lambda: len(running(world, app)) == 3, 30)
    details = {"gpuscale.dev/group": "a", "topology.kubernetes.io/zone": "z1"}
    assert (pool.made, app.request.status["provisioningClassDetails"]) == (3, details)
    world.run(130)
    assert [name for name, _, _ in conditions(app)] == ["Accepted", "Provisioned", "BookingExpired"]


def test_the_room_is_kept_for_the_booking_and_no_longer(world):
    pool, app = world.add_pool("a"), ask(world, gated=True)
    world.start_replica()
    world.run_until(lambda: app.admitted)
    world.run(115)
    assert (len(pool.live), said(world, "drain")) == (3, [])
    world.run_until(lambda: not pool.live, 100)


@pytest.mark.parametrize("moment", ["grow", "provisioningrequests"])
def test_a_restart_neither_forgets_it_nor_buys_for_it_twice(world, moment):
    pool, app = world.add_pool("a"), ask(world)
    once(world, "call" if moment == "grow" else "write", moment, lambda _: "crashes")
    world.start_replica()
    world.run_until(lambda: len(running(world, app)) == 3)
    assert (pool.made, len(world.replicas)) == (3, 2)


def test_nothing_is_bought_for_one_whose_status_cannot_be_written(world):
    pool, _ = world.add_pool("a"), ask(world)
    world.traps.append(lambda _, sort, what: "fails" if sort == "write" and "provisioningrequests" in what else None)
    world.start_replica()
    world.run(300)
    assert pool.made == 0


@pytest.mark.parametrize("plural", ["provisioningrequests", "podtemplates"])
def test_nothing_is_bought_for_one_that_may_have_been_withdrawn_unseen(world, plural):
    pool, app = world.add_pool("a", most=2), ask(world)
    world.start_replica()
    world.run(20)
    world.set_watch(plural, "broken")
    world.scale(app, 0)
    world.edit(world.cluster.groups["a"], maxSize=6)
    world.run(300)
    assert pool.made == 0


@pytest.mark.parametrize("state", ["broken", "forbidden"])
def test_scaling_goes_on_while_requests_cannot_be_read(world, state):
    pool = world.add_pool("a", 2)
    world.set_watch("provisioningrequests", state)
    world.start_replica()
    world.run_until(lambda: not pool.live, 200)


def test_one_that_the_cloud_cannot_complete_leaves_no_node_and_fails_when_its_time_is_up(world):
    pool, app = world.add_pool("a", stock=2, hold={}), ask(world, parameters={"ValidUntilSeconds": "100"})
    world.start_replica()
    world.run(50)
    request = app.request
    assert (pool.made, pool.live, conditions(app)[1]) == (2, [], ("Provisioned", "False", "CapacityIsNotFound"))
    world.run_until(lambda: request.has("Failed"), 100)


def test_its_time_is_not_up_while_its_nodes_are_on_their_way(world):
    world.add_pool("a", boot_time=100)
    app = ask(world, parameters={"ValidUntilSeconds": "30"})
    world.start_replica()
    world.run_until(lambda: app.admitted, 150)
    assert app.request.name == "train-capacity-1"


def test_one_that_is_too_large_buys_nothing_and_says_why(world):
    pool, app = world.add_pool("a", most=2), ask(world)
    world.start_replica()
    world.run(60)
    assert pool.made == 0
    assert "maxSize of 2" in app.request.status["conditions"][1]["message"]


@pytest.mark.parametrize(
    ("nodes", "parameters", "last"),
    [
        (3, {}, ("Provisioned", "True", "CapacityIsProvisioned")),
        (2, {}, ("Provisioned", "False", "CapacityIsNotFound")),
        (2, {"noRetry": "true"}, ("Failed", "True", "CapacityIsNotFound")),
    ],
)
def test_a_check_for_capacity_buys_nothing(world, nodes, parameters, last):
    pool, app = world.add_pool("a", nodes), ask(world, request_class=CHECK, parameters=parameters)
    world.run(1)
    request = app.request
    world.start_replica()
    world.run(20)
    assert (pool.made, tuple(request.status["conditions"][-1][key] for key in ("type", "status", "reason"))) == (
        nodes,
        last,
    )


def test_two_requests_are_not_promised_the_same_room(world):
    world.add_pool("a", 3, most=3)
    apps = [world.add_app(name, 2, gpus=4, kind="Job", request_class=CHECK, gated=True) for name in "xy"]
    world.start_replica()
    world.run(30)
    assert [app.admitted for app in apps] == [True, False]


@pytest.mark.parametrize("reason", ["another class", "turned off", "another autoscaler"])
def test_one_that_is_not_gpuscale_s_to_answer_is_left_alone(make_world, reason):
    world = make_world(provisioningRequests={"enabled": reason != "turned off"})
    pool = world.add_pool("a")
    world.add_pool("b").rival = "Cluster Autoscaler resizes it" * (reason == "another autoscaler")
    app = ask(world, request_class="queued-provisioning.gke.io" if reason == "another class" else ATOMIC)
    world.run(1)
    accepted = {"conditions": [{"type": "Accepted", "status": "True", "reason": "Accepted"}]}
    world.cluster.change(app.request, status=accepted)
    world.start_replica()
    world.run(60)
    assert (pool.made, app.request.status) == (0, accepted)


def test_one_whose_template_never_comes_fails(world):
    world.add_pool("a")
    world.lag["podtemplates"] = 1000
    world.start_replica()
    app = ask(world)
    world.run(30)
    request = app.request
    assert conditions(app)[1] == ("Provisioned", "False", "Invalid")
    world.run_until(lambda: request.has("Failed"), 40)


def test_nodes_that_cannot_hold_its_pods_are_not_bought_again_at_once(world):
    pool = world.add_pool("a", most=12)
    pool.stray_taint = True
    ask(world, 2)
    world.start_replica()
    world.run(1500)
    assert pool.made <= 12


@pytest.mark.parametrize("asks", [{"gang": True}, {"request_class": ATOMIC}])
def test_on_a_stock_out_the_whole_gang_moves_to_the_next_zone(world, asks):
    first = world.add_pool("a", zone="z1", stock=2, hold={})
    second = world.add_pool("b", zone="z2", stock=math.inf, hold={})
    app = world.add_app("train", 4, gpus=4, kind="Job", **asks)
    world.start_replica()
    world.run_until(lambda: len(running(world, app)) == 4, 60)
    assert {pod.machine.pool for pod in running(world, app)} == {second}
    assert (first.made, first.live, second.made) == (2, [], 4)


@pytest.mark.parametrize(("steering", "taints"), [(True, 8), (False, 0)])
def test_soft_taints_keep_other_pods_off_the_room_that_it_has_booked(make_world, steering, taints):
    world = make_world(steering={"enabled": steering})
    pool, app = world.add_pool("a"), ask(world, 1, gated=True)
    world.start_replica()
    world.run_until(lambda: app.admitted)
    world.run(10)
    assert pool.live[0].node.avoided == taints


def test_but_not_its_own_pod_off_a_node_that_is_in_use(world):
    pool = world.add_pool("a", 2)
    world.add_app("long", gpus=2, kind="Job")
    world.start_replica()
    world.run(20)
    app = world.add_app("train", gpus=2, kind="Job", request_class=ATOMIC)
    world.run(200)
    assert (len(running(world, app)), len(pool.live)) == (1, 1)


def test_the_nodes_of_one_that_can_never_be_told_of_them_are_not_kept(world):
    pool, app = world.add_pool("a"), ask(world)
    world.start_replica()
    world.run_until(lambda: len(conditions(app)) == 2)
    world.traps.append(lambda _, sort, what: "fails" if sort == "write" and "provisioningrequests" in what else None)
    world.run_until(lambda: pool.made and not pool.live, 400)


def test_one_does_not_fail_for_a_template_that_may_not_be_read(world):
    world.add_pool("a")
    world.set_watch("podtemplates", "forbidden")
    app = ask(world)
    world.start_replica()
    world.run(100)
    assert (app.request.name, conditions(app)) == ("train-capacity-1", [])


def test_none_is_answered_while_every_group_is_another_s(world):
    world.add_pool("a").rival = "something else resizes it"
    app = ask(world)
    world.start_replica()
    world.run(60)
    assert conditions(app) == []


def test_one_that_is_larger_than_a_step_gets_its_nodes_over_several(make_world):
    world = make_world(maxNodesPerStep=2)
    pool, app = world.add_pool("a", hold={}), ask(world, 5)
    world.start_replica()
    world.run_until(lambda: len(running(world, app)) == 5, 120)
    assert (pool.made, [record.nodes for record in said(world, "scale-up")]) == (5, [2, 2, 1])


@pytest.mark.parametrize("plural", ["nodes", "podtemplates"])
def test_none_is_answered_from_a_stale_view(world, plural):
    world.add_pool("a", 3, least=3)
    world.start_replica()
    world.run(5)
    world.set_watch(plural, "broken")
    world.run(100)
    app = ask(world)
    world.run(100)
    assert conditions(app) == []


def test_the_wait_after_an_incomplete_set_goes_on_growing_over_kueue_s_attempts(world):
    pool, app = world.add_pool("a", stock=3), ask(world, 4, parameters={"ValidUntilSeconds": "100"})
    world.start_replica()
    world.run(2000)
    assert not app.admitted
    assert 3 < pool.made <= 3 * 6


def test_the_nodes_that_it_leaves_stay_closed_to_it_even_if_they_may_not_be_deleted(make_world):
    world = make_world({"enabled": False})
    first = world.add_pool("a", zone="z1", stock=2, hold={})
    second = world.add_pool("b", zone="z2", boot_time=60, hold={})
    app = world.add_app("train", 4, gpus=4, kind="Job", implied_gang=True)
    world.start_replica()
    world.run_until(lambda: len(running(world, app)) == 4, 120)
    assert {pod.machine.pool for pod in running(world, app)} == {second}
    world.run_until(lambda: not any(each.node.closed for each in first.live), 40)
