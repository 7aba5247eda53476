"""Places a gang whole, or not at all."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from gpuscale.clusterstate.availability import Obstacle
from gpuscale.clusterstate.fit import Fit
from gpuscale.model.nodes import HOSTNAME
from gpuscale.model.pods import Pod
from gpuscale.model.wording import listed
from gpuscale.planning.placement.batches import Batch, batch_up
from gpuscale.planning.scale_up.demand import Demand
from gpuscale.planning.scale_up.options import ExpansionOption
from gpuscale.planning.scale_up.placer import Placer
from gpuscale.planning.scale_up.reasons import explain_wait


class Shortfall(NamedTuple):
    reason: str
    obstacles: list[Obstacle]


def place_gang(placer: Placer, demand: Demand, topology_key: str) -> list[Batch] | Shortfall:
    cluster = placer.cluster
    most, shortfall = -1, Shortfall(f"no node has the label {topology_key}", [])
    for members in _confinements(placer, demand, topology_key) if topology_key else [demand.pods]:
        mark = cluster.mark()
        batches = placer.place(members)
        placed = sum(batch.done for batch in batches)
        if placed >= demand.at_least:
            return batches
        if placed > most:
            most, shortfall = placed, Shortfall(*explain_wait(placer.new_nodes, next(b for b in batches if b.left))[1:])
        cluster.roll_back(mark)
    if differing := [o.name for o in placer.new_nodes.options if topology_key in o.template_node.template.varying]:
        reason = f"it needs one {topology_key}, in which the nodes of group {listed(differing)} may differ"
        shortfall = shortfall._replace(reason=reason)
    return shortfall._replace(
        reason=f"it needs {demand.at_least} more members and only {max(most, 0)} can be placed: {shortfall.reason}"
    )


def learn_for_gang(placer: Placer, demand: Demand) -> ExpansionOption | None:
    """A gang that would be complete if a guess held gets the one node that tests the guess."""
    new_nodes = placer.new_nodes
    for batch in batch_up(placer.cluster, demand.pods):
        if any(isinstance(fit := option.fit(batch.pod_class), Fit) and fit.guessed for option in new_nodes.options):
            with placer.cluster.trial(), new_nodes.adding_for("pods", on_guesses=True):
                complete = sum(each.done for each in placer.place(demand.pods)) >= demand.at_least
            return placer.learn_for(Batch(batch.pod_class, [])) if complete else None
    return None


def _is_its_own_domain(option: ExpansionOption, key: str) -> bool:
    """Whether each purchase is taken to have a value of the label that no other has."""
    unit = option.group.spec.unit
    return key in (HOSTNAME, unit and unit.label) or option.template_node.template.varying.get(key) == ()


def _confinements(placer: Placer, demand: Demand, key: str) -> Iterator[Sequence[Pod]]:
    """The members, pinned in turn to each domain that the gang could have."""
    nodes, options = placer.cluster.nodes, placer.new_nodes.options
    labels = [nodes[pod.spec.node_name].labels for pod in demand.running if pod.spec.node_name in nodes][:1] or [
        *(node.labels for node in (*placer.upcoming, *placer.ready_nodes)),
        *(node.info.labels for node in placer.draining),
        *(option.template_node.template.labels for option in sorted(options, key=lambda option: option.cost)),
    ]
    values = list(dict.fromkeys(each[key] for each in labels if key in each))
    if not demand.running:
        values += (placer.new_nodes.next_domain(option) for option in options if _is_its_own_domain(option, key))
    for value in values:
        yield [
            replace(pod, spec=replace(pod.spec, node_selector={**(pod.spec.node_selector or {}), key: value}))
            for pod in demand.pods
        ]
