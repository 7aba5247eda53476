"""What the tests of the loop share. They run it in the fault simulation's world, one chosen fault at a time."""

from itertools import pairwise

from gpuscale.diagnosis.explainer import Explainer
from tests.faults.clock import START
from tests.faults.objects import DRAINING


def said(world, action=None, words=""):
    return [record for record in world.records if action in (None, record.action) and words in record.message]


def draining(world):
    return [node for node in world.cluster.nodes.values() if node.has_taint(DRAINING)]


def running(world, app):
    return [pod for pod in world.cluster.pods_of(app) if pod.node]


def status(world, group="a"):
    return world.cluster.groups[group].status


def condition(world, name, group="a"):
    return next(each for each in status(world, group)["conditions"] if each["type"] == name)


def waiting(world):
    return {each.cause: each.summary for each in world.last_step.decision.plan.waiting}


def kept(world):
    return {each.node: each.cause for each in world.last_step.decision.plan.kept}


def until_tainted(world):
    if not world.replicas:
        world.start_replica()
    world.run_until(lambda: draining(world))
    return draining(world)[0]


def idle_node(world, **pool):
    """Returns its pool and itself, just tainted."""
    return world.add_pool("a", 1, **pool), until_tainted(world)


def thin_service(world, **app):
    """Two nodes with a replica each. Returns the workload and the node that has just been tainted."""
    world.add_pool("a", 2)
    return world.add_app("web", 2, **app), until_tainted(world)


def once(world, sort, words, action):
    """Calls `action` with the replica just before the first such call has its effect. It may give the outcome."""

    def trap(replica, its_sort, what):
        if its_sort == sort and words in what and trap in world.traps:
            world.traps.remove(trap)
            return action(replica)
        return None

    world.traps.append(trap)


def gaps(records):
    return [later.at - earlier.at for earlier, later in pairwise(records)]


def why(world):
    """As the command does: from the cluster alone, with no provider."""
    return Explainer(world.leader.view.snapshot, START + world.clock.now)
