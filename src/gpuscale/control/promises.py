"""Remembers which pods each node on its way was bought for."""

from gpuscale.planning.lifecycle import Phase
from gpuscale.planning.result import Decision
from gpuscale.planning.state import Promise
from gpuscale.planning.survey import Survey


class Promises:
    def __init__(self) -> None:
        self.open: list[Promise] = []
        self.unwanted: set[str] = set()
        """Nodes to give back: part of a gang's set, or of a multi-host unit, whose rest is not coming."""
        self.changed_its_mind = False
        self._known: set[str] = set()

    def pods_of(self, group: str) -> tuple[str, ...]:
        return tuple(pod for promise in self.open if promise.group == group for pod in promise.pods)

    def name_new_nodes(self, survey: Survey) -> None:
        new: dict[str, list[str]] = {}
        for name in sorted(survey.nodes.keys() - self._known, reverse=True):
            new.setdefault(survey.nodes[name].group, []).append(name)
        self._known = set(survey.nodes)
        # Which machines form a unit is the provider's choice, so the planner matches those by their unit label.
        self.open = [
            promise._replace(node=new[promise.group].pop())
            if not promise.node and new.get(promise.group) and not survey.groups[promise.group].group.spec.unit
            else promise
            for promise in self.open
        ]

    def follow(self, decision: Decision, survey: Survey) -> None:
        self.open = list(decision.promises)
        stranded = {p.node for p in self.open if p.node and not p.pods and p.gangs & decision.broken_gangs}
        counted_on = {promise.node for promise in self.open}
        for view in survey.groups.values():
            if view.group.spec.unit and view.status.backoff:
                stranded |= {f.host.name for f in view.nodes if f.phase is Phase.STARTING} - counted_on
        going = {removal.node for removal in decision.plan.scale_down}
        self.changed_its_mind = bool(stranded - self.unwanted)
        self.unwanted = (self.unwanted & going) | (stranded - self.unwanted)
        self.open = [promise for promise in self.open if promise.node not in stranded]
