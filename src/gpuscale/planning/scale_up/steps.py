"""Which of a plan's nodes this step buys, under `maxNodesPerStep`.

The plan is made as if there were no cap. Made under it, the pods would get the largest nodes at any price.
"""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence

from gpuscale.clusterstate.availability import Obstacle
from gpuscale.planning.placement.batches import Batch, placements_of
from gpuscale.planning.placement.headroom import headroom_name
from gpuscale.planning.plan import Waiting
from gpuscale.planning.scale_up.new_nodes import PlannedNode
from gpuscale.planning.scale_up.nominations import Placements
from gpuscale.scheduling.cluster import Cluster


def split_at_step(
    planned: Sequence[PlannedNode],
    batches: Collection[Batch],
    gangs: Mapping[str, str],
    step: int | None,
    cluster: Cluster,
) -> tuple[Sequence[PlannedNode], Sequence[PlannedNode]]:
    """The purchases for now, and those for later. `gangs` has the gang of each pod that is in one."""
    if step is None or sum(len(each.nodes) for each in planned) <= step:
        return planned, ()
    placements = placements_of(batches)

    def turn(purchase: PlannedNode) -> tuple[bool, float, bool, str, float]:
        """A gang's nodes idle until all have come. Small nodes go first, or their pods would take the large ones."""
        pods = [pod for node in purchase.nodes for pod in placements.get(node, ()) if not headroom_name(pod)]
        gang = min((gangs[pod.key] for pod in pods if pod.key in gangs), default="")
        priority = max((pod.priority for pod in pods), default=-math.inf)
        return purchase.reason != "min-size", -priority, not gang, gang, purchase.option.cost

    # A pod with rules about other pods may fit its node only beside those that were planned before it.
    in_order = any(cluster.filters.topology_rules(batch.pod_class).keys for batch in batches)
    now, later, room = list[PlannedNode](), list[PlannedNode](), step
    for purchase in planned if in_order else sorted(planned, key=turn):
        if len(purchase.nodes) <= room and not (in_order and later):
            now.append(purchase)
            room -= len(purchase.nodes)
        else:
            later.append(purchase)
    return now, later


def waiting_for_later(later: Sequence[PlannedNode], placements: Placements, step: int | None) -> Iterator[Waiting]:
    reason = f"maxNodesPerStep is {step}, and its node is left for a later step"
    for option, nodes, _ in later:
        summary = f"group {option.name} would run it, but {reason}"
        obstacles = [Obstacle(option.name, "limit-reached", reason)]
        for pod in (pod for node in nodes for pod in placements.get(node, ())):
            yield Waiting(pod.key, "limit-reached", summary, obstacles)
