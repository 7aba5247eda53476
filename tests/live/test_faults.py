"""Everything goes wrong at once, and the outcome must still be right."""

import contextlib
import json
import random
import time

import pytest

from gpuscale.kube.client import ApiError
from tests.bed.control_plane import ControlPlane, eventually
from tests.builders import deployment, pod
from tests.live.scenes import QUICK, SHORT_LEASE, all_running, bound, rules, scale, tainted
from tests.live.scenes import sandbox as sandbox_group

# Loaded by the controllers at start-up. Calls fail at random, half of them after taking effect.
UNRELIABLE_SANDBOX = """
import random
from gpuscale.providers import ProviderError
from gpuscale.providers.sandbox.provider import Sandbox

dice = random.Random({seed})

def unreliable(call, odds):
    def wrapped(*arguments):
        roll = dice.random()
        if roll < odds / 2:
            raise ProviderError("injected: the request was lost")
        result = call(*arguments)
        if roll < odds:
            raise ProviderError("injected: the reply was lost")
        return result
    return wrapped

for name, odds in dict(grow=0.5, delete=0.4, report=0.15).items():
    setattr(Sandbox, name, unreliable(getattr(Sandbox, name), odds))
"""


@pytest.fixture
def plane(programs, tmp_path):
    """One of its own, since its API server gets killed."""
    (tmp_path / "plane").mkdir()
    own = ControlPlane(programs, tmp_path / "plane")
    try:
        own.start()
        yield own
    finally:
        own.stop()


def machines_ever_made(plane):
    with contextlib.suppress(ApiError):
        books = plane.client.get("/api/v1/namespaces/default/configmaps/gpuscale-sandbox-h100")["data"]["machines"]
        return json.loads(books)["made"]
    return 0


@pytest.mark.parametrize("seed", [1])
def test_kills_restarts_and_provider_failures(plane, run_controller, at_start_up, seed):
    dice = random.Random(seed)
    at_start_up(UNRELIABLE_SANDBOX.format(seed=seed))
    timers = {**QUICK, "unneededTime": "4s", "delayAfterTaint": "1s", "delayAfterFailure": "1s"}
    pool = sandbox_group("h100", gpus={"model": "H100", "count": 4}, boot="1s", driver="2s")
    configuration = pool, rules(timers, backoff={"initial": "1s", "max": "1s"})
    replicas = [run_controller(*configuration, flags=SHORT_LEASE) for _ in range(2)]

    def kill_the_leader():
        time.sleep(dice.uniform(0, 0.5))
        lease = "/apis/coordination.k8s.io/v1/namespaces/default/leases/gpuscale"

        def leader():
            holder = plane.client.get(lease)["spec"]["holderIdentity"]
            return next(
                (each for each in replicas if any(r["identity"] == holder for r in each.records("leading"))), None
            )

        victim = eventually(leader, "a leader")
        victim.kill()
        replicas.remove(victim)
        replicas.append(run_controller(*configuration, flags=SHORT_LEASE))

    def restart_the_api_server():
        plane.kill("kube-apiserver")
        plane.start_api_server()

    plane.create(pod("training", owner=None, gpus=4), deployment("model", 12, gpus=1))
    eventually(lambda: machines_ever_made(plane), "the first purchase")
    kill_the_leader()
    home = all_running(plane, 13, seconds=120)["training"]
    assert machines_ever_made(plane) == 4

    scale(plane, "model", 20)
    eventually(lambda: machines_ever_made(plane) > 4, "the second purchase")
    restart_the_api_server()
    all_running(plane, 21, seconds=120)
    assert machines_ever_made(plane) == 6

    scale(plane, "model", 4)
    eventually(lambda: tainted(plane, "gpuscale.dev/draining"), "a drain", seconds=120)
    kill_the_leader()
    eventually(
        lambda: len(plane.nodes()) <= 3 and not tainted(plane) and len(bound(plane)) == 5, "the end", seconds=120
    )

    assert bound(plane)["training"] == home
    assert machines_ever_made(plane) == 6
    assert not any("training" in event["involvedObject"]["name"] for event in plane.events("ScaleDown"))
