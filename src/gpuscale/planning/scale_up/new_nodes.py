"""The nodes that a plan is buying, kept within group sizes and cluster limits."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from gpuscale.clusterstate.availability import Obstacle
from gpuscale.clusterstate.fit import Fit
from gpuscale.clusterstate.template_nodes import unused_name
from gpuscale.planning.limits import Limits, show_limit
from gpuscale.planning.placement.batches import Batch
from gpuscale.planning.scale_up.options import ExpansionOption
from gpuscale.scheduling.cluster import Cluster
from gpuscale.scheduling.node_info import NodeInfo

NodeAssignment = list[tuple[int, Batch, int]]
"""What one purchase holds: which of its nodes, which pods, and how many."""


class PlannedNode(NamedTuple):
    option: ExpansionOption
    nodes: list[NodeInfo]
    reason: str


class NewNodes:
    """Everything here is undone by a roll-back of the cluster."""

    def __init__(
        self, cluster: Cluster, options: Sequence[ExpansionOption], limits: Limits, step: int | None, wants_bound: bool
    ) -> None:
        self.cluster = cluster
        self.options = options
        self.limits = limits
        self.step = step
        self._most_at_once = step or math.inf
        """No step can buy a unit that is larger."""
        self.planned: list[PlannedNode] = []
        self.sizes = {option: option.group.size for option in options}
        self.added = 0
        self.trusts_guesses = False
        self.wants_bound = wants_bound
        self.reason = "pods"
        self._by_price: dict[float | None, list[ExpansionOption]] = {}
        for option in options:
            self._by_price.setdefault(option.price, []).append(option)
        self._similar: dict[ExpansionOption, list[ExpansionOption]] = {}

    def fit(self, option: ExpansionOption, batch: Batch) -> Fit | None:
        fit = None if batch.obstacle else option.fit(batch.pod_class)
        return fit if isinstance(fit, Fit) and (self.trusts_guesses or not fit.guessed) else None

    @contextmanager
    def adding_for(self, reason: str, *, on_guesses: bool = False) -> Iterator[None]:
        before = self.reason, self.trusts_guesses
        self.reason, self.trusts_guesses = reason, on_guesses
        try:
            yield
        finally:
            self.reason, self.trusts_guesses = before

    @contextmanager
    def excluding(self, groups: Iterable[tuple[str, str]]) -> Iterator[None]:
        """Buy nothing from these groups meanwhile, each for its reason."""
        obstacles = dict(groups)
        shut = [option for option in self.options if option.name in obstacles and not option.unavailable]
        for option in shut:
            option.unavailable = Obstacle(option.name, "group-backed-off", obstacles[option.name])
        try:
            yield
        finally:
            for option in shut:
                option.unavailable = None

    @contextmanager
    def in_any_number_of_steps(self) -> Iterator[None]:
        step, self.step = self.step, None
        try:
            yield
        finally:
            self.step = step

    def reserve(self, option: ExpansionOption, purchases: int) -> None:
        """Leave room within its size and the limits for purchases that a later step is to make."""
        self._charge(option, purchases)
        self.cluster.on_roll_back(partial(self._charge, option, -purchases))

    def room(self, option: ExpansionOption, *, blind: bool = False) -> int:
        """How many more purchases the option allows. `blind` does not insist on knowing what the nodes will be."""
        if (
            option.unavailable
            or option.nodes > self._most_at_once
            or (option.template_node.template.problem and not blind)
        ):
            return 0
        room = (option.group.spec.max_size - self.sizes[option]) // option.nodes
        for name, most in self.limits.most.items():
            if option.charge[name]:
                room = min(room, (most - self.limits.used[name]) // option.charge[name])
        if self.step is not None:
            room = min(room, self.step_room // option.nodes)
        return max(room, 0)

    def charges(self, option: ExpansionOption) -> list[float]:
        """The part of each limit's remaining room that one purchase takes. The option must have room."""
        used, charge = self.limits.used, option.charge
        return [charge[name] and charge[name] / (most - used[name]) for name, most in self.limits.most.items()]

    @property
    def step_room(self) -> int:
        return (self.step or 0) - self.added

    def obstacle(self, option: ExpansionOption) -> Obstacle | None:
        """Why the option has no room."""
        for name, most in self.limits.most.items():
            used, need = self.limits.used[name], option.charge[name]
            if need and used + need > most:
                limit, use, more = (show_limit(name, amount) for amount in (most, used, need))
                summary = f"limits.{name} is {limit}; {use} is in use or upcoming, and growing needs {more} more"
                return Obstacle(option.name, "limit-reached", summary)
        if option.nodes > self._most_at_once:
            summary = f"maxNodesPerStep is {self._most_at_once}, and its units have {option.nodes} nodes"
            return Obstacle(option.name, "limit-reached", summary)
        if self.step is not None and self.step_room < option.nodes:
            summary = (
                f"maxNodesPerStep is {self.step}; this step adds {self.added}, and growing needs {option.nodes} more"
            )
            return Obstacle(option.name, "limit-reached", summary)
        most = option.group.spec.max_size
        if self.sizes[option] + option.nodes > most:
            return Obstacle(option.name, "group-at-max", f"it is at its maxSize of {most}")
        return option.unavailable

    def similar_groups(self, option: ExpansionOption) -> list[ExpansionOption]:
        """The option and its equals in other zones."""
        if option not in self._similar:
            at_its_price = self._by_price[option.price]
            self._similar[option] = [other for other in at_its_price if other is option or option.is_similar_to(other)]
        return self._similar[option]

    def add(self, option: ExpansionOption, variant: Mapping[str, str] | None = None) -> list[NodeInfo]:
        labels = {
            **(variant or option.varying_labels((self.sizes[option] - len(option.group.nodes)) // option.nodes)),
            **(option.assumed_labels if self.trusts_guesses else {}),
        }
        nodes = option.template_node.add_unit(f"{option.name}#{len(self.planned)}", labels)
        self.planned.append(PlannedNode(option, nodes, self.reason))
        self._count(option, 1)
        self.cluster.on_roll_back(self._return_last)
        return nodes

    def next_domain(self, option: ExpansionOption) -> str:
        """The unit label, or for a single node the host name, that the next purchase would get."""
        domain = unused_name(f"{option.name}#{len(self.planned)}")
        option.new_domains.add(domain)
        return domain

    def forget(self, ordered: Mapping[ExpansionOption, int]) -> None:
        """Count as if these earlier purchases had not been made."""
        for option, planned in ordered.items():
            self._count(option, -planned)
            self.cluster.on_roll_back(partial(self._count, option, planned))
        self.cluster.on_roll_back(partial(setattr, self, "added", self.added))
        self.added += sum(option.nodes * planned for option, planned in ordered.items())

    def _count(self, option: ExpansionOption, planned: int) -> None:
        self.added += planned * option.nodes
        self._charge(option, planned)

    def _charge(self, option: ExpansionOption, planned: int) -> None:
        self.sizes[option] += planned * option.nodes
        self.limits.add(self.limits.used, option.charge, planned)

    def _return_last(self) -> None:
        self._count(self.planned.pop().option, -1)

    def add_with_pods(self, option: ExpansionOption, assignment: NodeAssignment) -> bool:
        """Buy from the smallest of the similar groups on which the scheduler model confirms all the pods."""
        similar_groups = self.similar_groups(option)
        for similar in (
            sorted(similar_groups, key=self.sizes.__getitem__) if len(similar_groups) > 1 else similar_groups
        ):
            if self.room(similar) and (
                similar is option or all(self.fit(similar, batch) for _, batch, _ in assignment)
            ):
                mark = self.cluster.mark()
                nodes = self.add(similar)
                if all(batch.put(self.cluster, nodes[at], count) == count for at, batch, count in assignment):
                    return True
                self.cluster.roll_back(mark)
        return False

    def add_with_some(self, option: ExpansionOption, assignment: NodeAssignment) -> list[NodeInfo]:
        """Buy it with those of the pods that the scheduler model confirms, unless that is none."""
        if self.room(option):
            mark, nodes = self.cluster.mark(), self.add(option)
            if sum(batch.put(self.cluster, nodes[at], count) for at, batch, count in assignment):
                return nodes
            self.cluster.roll_back(mark)
        return []

    def purchases_since(self, start: int, batches: Iterable[Batch]) -> list[tuple[ExpansionOption, NodeAssignment]]:
        planned = self.planned[start:]
        contents: dict[NodeInfo, list[tuple[Batch, int]]] = {node: [] for each in planned for node in each.nodes}
        for batch in batches:
            for node, pods in batch.placements:
                if node in contents:
                    contents[node].append((batch, len(pods)))
        return [
            (each.option, [(at, *held) for at, node in enumerate(each.nodes) for held in contents[node]])
            for each in planned
        ]

    def outcome(self, batches: Sequence[Batch], start: int) -> tuple[int, float]:
        """Pods left out, then the cost of the purchases since `start`. Lower is better."""
        return sum(batch.left for batch in batches), round(self.cost_since(start), 9)

    def cost_since(self, start: int) -> float:
        return sum(planned_node.option.cost for planned_node in self.planned[start:])
