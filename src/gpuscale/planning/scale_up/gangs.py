"""Places a gang whole or not at all, and keeps it together."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpuscale.clusterstate.availability import Obstacle
from gpuscale.clusterstate.fit import Fit
from gpuscale.hardware.accelerators import uses_accelerators
from gpuscale.model.nodes import ZONE
from gpuscale.model.pods import Pod
from gpuscale.model.wording import listed
from gpuscale.planning.placement.batches import Batch, batch_up, placements_of
from gpuscale.planning.scale_up.demand import Demand
from gpuscale.planning.scale_up.domains import Domain, confined, domains_for
from gpuscale.planning.scale_up.options import ExpansionOption
from gpuscale.planning.scale_up.placer import Placer
from gpuscale.planning.scale_up.reasons import explain_wait
from gpuscale.scheduling.gangs.gang import Gang
from gpuscale.scheduling.gangs.topology import Constraint, constraints_of, prefers_one_zone
from gpuscale.scheduling.node_info import NodeInfo

_MOST_FOR_A_PREFERENCE = 1.5
"""To be in one domain, a gang that only prefers that may cost this many times as much."""


class Shortfall(NamedTuple):
    reason: str
    obstacles: list[Obstacle]


class _Outcome(NamedTuple):
    """Lower is better."""

    left_out: int
    leaves_members: bool
    """Whether members run in another domain."""
    buys: bool
    rank: tuple[int, float]
    """By the groups' tier, and then by the `priority` expander."""
    cost: float
    price: float
    """Of the nodes that it has to itself, bought or not."""


class GangPlacer:
    def __init__(self, placer: Placer, demand: Demand, gang: Gang) -> None:
        self._placer = placer
        self._cluster = cluster = placer.cluster
        self._demand = demand
        members = (*demand.pods, *demand.later, *demand.running)
        self._constraints = {pod.key: constraints_of(pod, gang, cluster.snapshot) for pod in members}
        self.is_constrained = bool(demand.later) or any(self._constraints.values())
        widest = {each[:1] for each in self._constraints.values()}
        covered = len(widest) == 1 and any(each and not each[0].slice_size for each in widest)
        self._prefers_zone = not covered and all(map(prefers_one_zone, demand.pods))
        if self._prefers_zone:
            zone = Constraint("", ZONE, required=False)
            # If a launcher cannot be in the workers' zone, they still belong in one.
            workers = {pod.key for pod in members if uses_accelerators(pod)}
            theirs = (zone, zone._replace(part="workers")) if len(workers) < len(members) else (zone,)
            self._constraints = {
                key: (*(theirs if key in workers else (zone,)), *its) for key, its in self._constraints.items()
            }

    def is_split(self, nodes: Sequence[NodeInfo]) -> bool:
        """Whether, on these nodes, it is in more zones than it would like."""
        return (
            self._prefers_zone
            and len({n.labels.get(ZONE) for n in (*nodes, *self._nodes_of(self._demand.running))}) > 1
        )

    def place(self) -> list[Batch] | Shortfall:
        demand, new_nodes, mark = self._demand, self._placer.new_nodes, self._cluster.mark()
        need, start = demand.at_least + len(demand.later), len(new_nodes.planned)
        batches = self._place([*demand.pods, *demand.later], 0)
        if (placed := _placed(batches)) < need:
            reason, obstacles = self._explain(batches)
            self._cluster.roll_back(mark)
            return Shortfall(f"it needs {need} more members and only {placed} can be placed: {reason}", obstacles)
        if not demand.later:
            return batches
        whole = Counter(each.option for each in new_nodes.planned[start:])
        self._cluster.roll_back(mark)
        made = {pod.key for pod in demand.pods}
        batches = self._placer.place([pod for batch in batches for pod in batch.pods if pod.key in made])
        for option, purchases in (whole - Counter(each.option for each in new_nodes.planned[start:])).items():
            new_nodes.reserve(option, purchases)
        return batches

    def _explain(self, batches: Sequence[Batch]) -> Shortfall:
        required = {each: None for its in self._constraints.values() for each in its if each.required}
        options = self._placer.new_nodes.options
        short = next((batch for batch in batches if batch.left), None)
        for key in (each.key for each in required):
            if differing := [option.name for option in options if key in option.template_node.template.varying]:
                return Shortfall(f"it needs one {key}, in which the nodes of group {listed(differing)} may differ", [])
        if any(each.hyper_nodes for each in required):
            return Shortfall("it needs one HyperNode, and none has the room or is known to get a new node", [])
        if short is None:
            return Shortfall(f"no node or group has the label {listed(each.key for each in required)}", [])
        return Shortfall(*explain_wait(self._placer.new_nodes, short)[1:])

    def _place(self, pods: Sequence[Pod], depth: int) -> list[Batch]:
        parts: dict[Constraint, list[Pod]] = {}
        free: list[Pod] = []
        for pod in pods:
            its = self._constraints[pod.key]
            (parts.setdefault(its[depth], []) if depth < len(its) else free).append(pod)
        batches = []
        for constraint, members in sorted(parts.items(), key=lambda item: -len(item[1])):
            for each in _slices(members, constraint.slice_size):
                batches += self._place_together(each, constraint, depth)
        return batches + (self._placer.place(free) if free else [])

    def _place_together(self, pods: Sequence[Pod], constraint: Constraint, depth: int) -> list[Batch]:
        cluster, key = self._cluster, constraint.key
        mates = (pod for pod in self._demand.running if constraint in self._constraints[pod.key])
        settled = [] if constraint.slice_size else self._nodes_of(list(mates))
        mark, start, anywhere = cluster.mark(), len(self._placer.new_nodes.planned), None
        if not constraint.required:
            batches = self._place(pods, depth + 1)
            if len({node.labels.get(key) for node in (*placements_of(batches), *settled)}) <= 1:
                return batches
            anywhere = self._outcome(pods, batches, start)
            cluster.roll_back(mark)
        best: tuple[_Outcome, Domain] | None = None
        for domain in domains_for(self._placer, constraint, pods, settled):
            batches = self._place_in(domain, key, pods, depth)
            elsewhere = bool(key) and any(node.labels.get(key) != domain for node in settled)
            outcome = self._outcome(pods, batches, start)._replace(leaves_members=elsewhere)
            if not any(outcome[:3]):
                return batches
            cluster.roll_back(mark)
            if (anywhere is None or _is_worth_it(outcome, anywhere)) and (best is None or outcome < best[0]):
                best = outcome, domain
        if best:
            return self._place_in(best[1], key, pods, depth)
        return [] if constraint.required else self._place(pods, depth + 1)

    def _place_in(self, domain: Domain, key: str, pods: Sequence[Pod], depth: int) -> list[Batch]:
        return self._place(list(filter(None, (confined(pod, key, domain) for pod in pods))), depth + 1)

    def _outcome(self, pods: Sequence[Pod], batches: Sequence[Batch], start: int) -> _Outcome:
        new_nodes = self._placer.new_nodes
        bought, cost = new_nodes.planned[start:], round(new_nodes.cost_since(start), 9)
        rank = max(((each.option.tier, -each.option.priority) for each in bought), default=(0, -math.inf))
        price = cost + sum(map(self._placer.price_if_idle, placements_of(batches)))
        return _Outcome(len(pods) - _placed(batches), False, bool(bought), rank, cost, price)

    def _nodes_of(self, pods: Sequence[Pod]) -> list[NodeInfo]:
        return list(filter(None, (self._cluster.nodes.get(pod.spec.node_name) for pod in pods if not pod.finished)))

    def learn(self) -> ExpansionOption | None:
        """A gang that would be complete if a guess held gets the one node that tests the guess."""
        placer, new_nodes = self._placer, self._placer.new_nodes
        doubtful = [batch for batch in batch_up(self._cluster, self._demand.pods) if self._rests_on_guess(batch)]
        if not doubtful:
            return None
        with self._cluster.trial(), new_nodes.adding_for("pods", on_guesses=True):
            # A guess at a disk or a taint cannot be tried out on the template, so then the room is only counted.
            complete = self._would_have_room(doubtful) or not isinstance(self.place(), Shortfall)
        return placer.learn_for(Batch(doubtful[0].pod_class, [])) if complete else None

    def _rests_on_guess(self, batch: Batch) -> bool:
        fits = (option.fit(batch.pod_class) for option in self._placer.new_nodes.options)
        return any(isinstance(fit, Fit) and fit.guessed for fit in fits)

    def _would_have_room(self, batches: Sequence[Batch]) -> bool:
        new_nodes, demand = self._placer.new_nodes, self._demand
        shared = set.intersection(*(set(self._constraints[pod.key]) for pod in demand.pods))
        keys = [each.key for each in shared if each.required and not each.slice_size]
        domains: dict[tuple[str | None, ...], list[tuple[ExpansionOption, int]]] = {}
        for option in new_nodes.options:
            template = option.template_node.template
            # No one node settles a guess at a label that varies.
            settled = (each for each in batches if each.pod_class.rules.keys.isdisjoint(template.varying))
            copies = max((fit.copies for each in settled if (fit := new_nodes.fit(option, each))), default=0)
            if copies and None not in (domain := tuple(map(template.labels.get, keys))):
                domains.setdefault(domain, []).append((option, copies))
        need = len(demand.later) + demand.at_least - len(demand.pods) + sum(len(each.pods) for each in batches)
        return any(self._room_in(options) >= need for options in domains.values())

    def _room_in(self, options: Sequence[tuple[ExpansionOption, int]]) -> int:
        new_nodes, pods = self._placer.new_nodes, 0
        with self._cluster.trial():
            for option, copies in options:
                pods += copies * (room := new_nodes.room(option))
                new_nodes.reserve(option, room)
        return pods


def _placed(batches: Sequence[Batch]) -> int:
    return sum(batch.done for batch in batches)


def _slices(pods: list[Pod], size: int) -> Iterator[Sequence[Pod]]:
    return (pods[start : start + (size or len(pods))] for start in range(0, len(pods), size or len(pods)))


def _is_worth_it(together: _Outcome, anywhere: _Outcome) -> bool:
    """A gang that has its nodes, wherever they are, gets no others."""
    return (
        together.left_out <= anywhere.left_out
        and together.buys <= anywhere.buys
        and together.price <= anywhere.price * _MOST_FOR_A_PREFERENCE + 1e-9
    )
