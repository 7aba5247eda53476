"""The control loop's timers, on the virtual clock."""

import pytest

from tests.builders import policy
from tests.simulation.scenes import EIGHT, L4, bought, gang, job, minutes, pool, run


@pytest.mark.parametrize("unneeded", [5, 20])
def test_an_empty_node_goes_after_unneeded_time(unneeded):
    result = run(pool("l4", gpus=L4), policy(scaleDown={"unneededTime": f"{unneeded}m"}), job("a", "0", "30m", gpus=1))
    assert minutes(result, "scale-down") == [2 + 30 + unneeded]


def test_a_groups_own_unneeded_time_wins():
    result = run(pool("l4", gpus=L4, scaleDown={"unneededTime": "45m"}), job("a", "0", "30m", gpus=1))
    assert minutes(result, "scale-down") == [2 + 30 + 45]


def test_new_work_starts_the_unneeded_time_over():
    result = run(pool("l4", gpus=L4), job("a", "0", "30m", gpus=1), job("b", "40m", "1m", gpus=1))
    assert bought(result) == {"l4": 1}
    assert minutes(result, "scale-down") == [51]


def test_delay_after_add_holds_only_the_group_that_grew():
    rules = policy(scaleDown={"unneededTime": "1m", "delayAfterAdd": "30m"})
    on = {name: {"nodeSelector": {"gpuscale.dev/group": name}, "cpu": "20"} for name in ("busy", "quiet")}
    work = job("a", "0", "40m", **on["busy"]), job("b", "0", "40m", **on["quiet"]), job("c", "35m", "2h", **on["busy"])
    result = run(pool("busy"), pool("quiet"), rules, *work)
    assert minutes(result, "scale-down", "quiet") == [42]
    assert minutes(result, "scale-down", "busy")[0] == 35 + 30


def test_back_off_doubles_up_to_its_most_and_is_forgotten_after_a_success():
    l4 = pool("l4", gpus=L4, out_of_stock="0-80m, 2h-2h2m")
    result = run(l4, job("a", "0", "5h", gpus=1), job("b", "2h", "1h", gpus=1))
    assert minutes(result, "scale-up-failed") == [0, 5, 15, 35, 65, 120]
    assert minutes(result, "scale-up")[-3:] == [95, 120, 125]
    assert not result.outcome.never_served


def test_a_stock_out_falls_back_to_a_more_expensive_group_at_once():
    groups = pool("spot", 1, L4, {"stock": 1}), pool("on-demand", 3, L4)
    result = run(*groups, [job(f"j{i}", "0", "1h", gpus=1) for i in range(3)])
    assert bought(result) == {"spot": 1, "on-demand": 2}
    assert result.outcome.wait_seconds.longest < 130


def test_a_group_whose_driver_never_comes_up_is_stopped_and_holds_up_no_other():
    broken = pool("broken", 1, EIGHT, {"driverFails": True})
    work = job("big", gpus=8), job("small", "10m", "20m", gpus=1, nodeSelector={"gpuscale.dev/group": "l4"})
    result = run(broken, pool("l4", 1, L4), policy(backoff={"maxFailedBoots": 2}), *work, until="24h")
    assert bought(result) == {"broken": 2, "l4": 1}
    assert minutes(result, "scale-up-failed") == [16, 37]
    assert minutes(result, "scale-down", "broken") == [16, 37]
    assert (minutes(result, "scale-up", "l4"), minutes(result, "scale-down", "l4")) == ([10], [42])
    [unserved] = result.outcome.never_served
    assert (unserved.pod, unserved.cause) == ("default/big", "group-backed-off")
    assert "stopped" in unserved.summary


def test_a_machine_that_never_registers_is_deleted_and_another_group_serves():
    result = run(pool("lost", 1, L4, {"bootTime": "999h"}), pool("sound", 2, L4), job("a", "0", "1h", gpus=1))
    [deleted] = [entry for entry in result.records if entry.action == "scale-down" and entry.group == "lost"]
    assert (round(deleted.at / 60), deleted.reason) == (15, "unregistered")
    assert minutes(result, "scale-up", "sound") == [15]
    assert result.outcome.groups[0].cost == 0.25


def test_the_nodes_of_a_partial_gang_are_given_back_without_waiting():
    result = run(pool("h100", 30, EIGHT, {"stock": 2}), gang(3, gpus=8), until="4m")
    assert bought(result) == {"h100": 2}
    assert [(entry.reason, entry.at < 90) for entry in result.records if entry.action == "scale-down"] == [
        ("incomplete-set", True)
    ] * 2
    assert result.outcome.gpu_hours.used == 0


def test_max_nodes_per_step_spaces_out_growth():
    rules = policy(maxNodesPerStep=2, scanInterval="1m")
    result = run(pool("l4", gpus=L4), rules, [job(f"j{i}", "0", "1h", gpus=1) for i in range(5)])
    assert [(round(d.at / 60), d.nodes) for d in result.records if d.action == "scale-up"] == [
        (0, 2),
        (1, 2),
        (2, 1),
    ]


def test_a_burst_is_bought_for_together():
    result = run(pool("h100", gpus=EIGHT), [job(f"j{i}", f"{500 * i}ms", "1h", gpus=2) for i in range(8)])
    assert [entry.nodes for entry in result.records if entry.action == "scale-up"] == [2]


def test_empty_nodes_go_before_one_with_pods_to_move():
    work = job("web", owner="ReplicaSet"), job("a", "5m", "1h", cpu="30"), job("b", "6m", "1h", cpu="30")
    result = run(pool("cpu"), *work)
    assert (result.outcome.nodes_removed, result.outcome.evictions) == (1, 0)
