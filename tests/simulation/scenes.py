"""What the tests of the simulator share."""

from gpuscale.model.duration import Duration
from gpuscale.simulation.simulator import Simulation
from tests.builders import group, pod, snapshot_of

L4 = {"model": "L4", "count": 1}
EIGHT = {"model": "H100", "count": 8}


def timed(arrival="0", duration=None):
    notes = {"simulate.gpuscale.dev/arrival": arrival}
    return notes | ({"simulate.gpuscale.dev/duration": duration} if duration else {})


def job(name, arrival="0", duration=None, owner="Job", annotations=None, **fields):
    return pod(name, owner=owner, annotations=timed(arrival, duration) | (annotations or {}), **fields)


def gang(size, name="train", **fields):
    labels = {"kueue.x-k8s.io/pod-group-name": name}
    notes = {"kueue.x-k8s.io/pod-group-total-count": str(size)}
    return [job(f"{name}-{i}", labels=labels, annotations=notes, **fields) for i in range(size)]


def pool(name, price=1.0, gpus=None, sandbox=None, out_of_stock=None, **spec):
    """Its nodes register after a minute, and have their devices after two."""
    made = group(
        name, price, gpus, provider={"sandbox": {"bootTime": "1m", "driverTime": "1m", **(sandbox or {})}}, **spec
    )
    if out_of_stock:
        made["metadata"]["annotations"] = {"simulate.gpuscale.dev/out-of-stock": out_of_stock}
    return made


def run(*objects, until=None, seed=0):
    return simulate(snapshot_of(*objects), seed=seed, until=until and Duration(until).seconds)


def cluster_after(until, *objects, seed=0):
    simulation = Simulation(snapshot_of(*objects), seed=seed)
    simulation.run(Duration(until).seconds)
    return simulation.snapshot


def minutes(result, action, group=None):
    """When it was done, to the nearest minute."""
    return [round(entry.at / 60) for entry in result.records if entry.action == action and group in (None, entry.group)]


def bought(result):
    return {each.group: each.nodes_added for each in result.outcome.groups if each.nodes_added}


def simulate(snapshot, jobs=(), *, until=None, **settings):
    simulation = Simulation(snapshot, jobs, **settings)
    simulation.run(until)
    return simulation.result()
