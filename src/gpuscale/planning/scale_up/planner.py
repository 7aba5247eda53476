"""Which groups grow, by how much, and for which pods."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from gpuscale.clusterstate.availability import Obstacle
from gpuscale.clusterstate.memory import ControllerMemory, Nomination
from gpuscale.clusterstate.nodes import Phase
from gpuscale.clusterstate.retries import postponed
from gpuscale.clusterstate.state import ClusterState
from gpuscale.model.nodes import DELETING, HOSTNAME
from gpuscale.model.pods import Pod
from gpuscale.model.wording import counted
from gpuscale.planning.limits import Limits
from gpuscale.planning.placement.batches import Batch, batch_up, placements_of
from gpuscale.planning.placement.headroom import headroom_name, headroom_pods
from gpuscale.planning.plan import NewNode, ScaleUp, Waiting
from gpuscale.planning.scale_up.minimums import grow_to_limit_minimums, grow_to_min_sizes
from gpuscale.planning.scale_up.new_nodes import NewNodes
from gpuscale.planning.scale_up.options import ExpansionOption
from gpuscale.planning.scale_up.placer import Placer, is_real
from gpuscale.planning.scale_up.reasons import explain_wait
from gpuscale.planning.scale_up.upcoming import add_upcoming_nodes, match_nominations, nominated_nodes
from gpuscale.scheduling.cluster import Cluster
from gpuscale.scheduling.gangs import Gang, gang_of, held_back, members_on_nodes
from gpuscale.scheduling.node_info import NodeInfo

NO_SCALE_UP = "gpuscale.dev/scale-up"
"""A pod annotated with "false" brings no node."""
_Closed = tuple[tuple[str, str], ...]
"""The groups that may not grow for some pods, each with the reason."""


class ScaleUpPlanner:
    """Leaves its nodes and placements in the cluster's trial, for scale-down to work around."""

    def __init__(
        self, cluster: Cluster, state: ClusterState, limits: Limits, memory: ControllerMemory, now: float
    ) -> None:
        self._cluster = cluster
        self._state = state
        self.waiting: list[Waiting] = []
        self.notes: list[str] = []
        self.broken_gangs: set[str] = set()
        self._batches: list[Batch] = []
        self._gang_names: dict[str, str] = {}
        self._batching = memory.batching
        self._closed_to: dict[Batch, _Closed] = {}
        self._pending = sorted(
            (pod for pod in cluster.snapshot.pending_pods() if not pod.belongs_to_node),
            key=lambda pod: (pod.metadata.created, pod.key),
        )
        # The pods that replace evicted ones must not be judged against a node, and pods, that are about to go.
        for name, node in state.nodes.items():
            if node.phase is Phase.LEAVING or (node.draining and name in memory.evicting):
                cluster.remove_node(node.info)
                cluster.release_claims([pod for pod in node.pods if pod.metadata.deletion_timestamp])
        options = [
            ExpansionOption(group, limits.unit_charge(group), state.policy, now) for group in state.groups.values()
        ]
        for option in options:
            if why := memory.dry_run.get(option.name):
                option.unavailable = option.unavailable or Obstacle(
                    option.name, "group-dry-run", f"it is only a dry run: {why}"
                )
        choosy = [pod for pod in self._pending if pod.spec.node_selector or pod.spec.affinity]
        for option in options if choosy else ():
            option.assume_labels_for(choosy)
        self.new_nodes = NewNodes(cluster, options, limits, state.policy.max_nodes_per_step)
        awaited = {nomination.node for nomination in memory.nominations}
        self.upcoming = {
            node_info: option.name for option in options for node_info in add_upcoming_nodes(cluster, option, awaited)
        }
        self._matched = match_nominations(memory.nominations, self.upcoming, cluster)
        nominated = nominated_nodes(self._matched, self._pending, cluster)
        draining = [
            node
            for group in state.groups.values()
            for node in group.nodes
            if node.draining and node.phase is Phase.READY and node.info.name not in memory.deleting
            if DELETING not in node.info.node.metadata.annotations
        ]
        self.placer = Placer(self.new_nodes, state, self.upcoming, nominated, draining)

    def run(self) -> None:
        snapshot, cutoff = self._cluster.snapshot, self._state.policy.expendable_pods_priority_cutoff
        loose: list[Pod] = []
        expendable: list[Pod] = []
        gangs: dict[Gang, list[Pod]] = {}
        statuses = (group.status for group in self._state.groups.values())
        passed_over = postponed(statuses, self._state.now, "not-tried", "not-scheduled")
        for pod in self._pending:
            if pod.key in snapshot.over_quota:
                self._wait([pod], "quota-exceeded", snapshot.over_quota[pod.key])
            elif reason := held_back(pod, snapshot):
                self._wait([pod], "scheduling-gated", reason)
            elif reason := passed_over.get(pod.key, ""):
                self._wait([pod], "not-scheduled", reason)
            elif pod.priority < cutoff or pod.metadata.annotations.get(NO_SCALE_UP) == "false":
                expendable.append(pod)
            elif gang := gang_of(pod, snapshot):
                gangs.setdefault(gang, []).append(pod)
                self._gang_names[pod.key] = gang.name
            else:
                loose.append(pod)
        self.notes += grow_to_min_sizes(self.new_nodes)
        for unavailable, (its_pods, its_gangs) in self._by_closed_groups(loose, gangs).items():
            first = len(self._batches)
            with self.new_nodes.closing(dict(unavailable)):
                self._place(its_pods, its_gangs)
            self._closed_to |= dict.fromkeys(self._batches[first:] if unavailable else (), unavailable)
        self.notes += self.placer.expanders.notes
        self._report_waiting()
        for batch in batch_up(self._cluster, expendable):
            self.placer.ready.place(batch)
            priority = batch.pods[0].priority
            reason = f"its priority, {priority}, is under the cutoff of {cutoff}"
            self._wait(
                batch.unplaced, "expendable", reason if priority < cutoff else f"it is annotated {NO_SCALE_UP}=false"
            )
            self._batches.append(batch)
        if self._batching:
            self.waiting = [each for each in self.waiting if each.pod not in self._batching]
            self.broken_gangs -= {self._gang_names.get(key, "") for key in self._batching}

    def _by_closed_groups(
        self, loose: list[Pod], gangs: dict[Gang, list[Pod]]
    ) -> dict[_Closed, tuple[list[Pod], dict[Gang, list[Pod]]]]:
        """Those that every group may grow for come first."""
        groups, now = self._state.groups, self._state.now
        failed = {
            name: its
            for name, group_info in groups.items()
            if (its := postponed([group_info.status], now, "does-not-fit", "incomplete-set"))
        }
        if not failed and not self._batching:
            return {(): (loose, gangs)}
        everywhere = tuple((name, "more pods may be about to come") for name in groups)

        def closed_to(names: list[str]) -> _Closed:
            if not self._batching.isdisjoint(names):
                return everywhere
            reasons = ((group, next(filter(None, map(its.get, names)), "")) for group, its in failed.items())
            return tuple((group, why) for group, why in reasons if why)

        parts: dict[_Closed, tuple[list[Pod], dict[Gang, list[Pod]]]] = {(): ([], {})}
        for pod in loose:
            parts.setdefault(closed_to([pod.key]), ([], {}))[0].append(pod)
        for gang, pods in gangs.items():
            parts.setdefault(closed_to([gang.name, *(pod.key for pod in pods)]), ([], {}))[1][gang] = pods
        return parts

    def _place(self, loose: list[Pod], gangs: dict[Gang, list[Pod]]) -> None:
        """All together packs best. Where that leaves a gang short or limits bite, priorities decide who is served."""
        cluster = self._cluster
        running = members_on_nodes(cluster.snapshot, {pods[0].namespace for pods in gangs.values()})
        needs = {}
        for gang, pods in gangs.items():
            need = len(pods) if gang.size is None else gang.size - len(running.get(gang.name, ()))
            if gang.unmodelled:
                self._wait(
                    pods, "unknown", f"its gang {gang.name} uses {gang.unmodelled}, which gpuscale does not model"
                )
            elif need > len(pods):
                self._break(gang, pods, f"only {len(pods)} of the {need} members that it still needs are released", [])
            else:
                needs[gang] = need
        everyone = [*(pod for gang in needs for pod in gangs[gang]), *loose]
        priorities = sorted({pod.priority for pod in everyone}, reverse=True)
        if not any(gang.topology_key for gang in needs):
            mark = cluster.mark()
            batches = self.placer.place(everyone)
            short = Counter(self._gang_names.get(pod.key) for b in batches if needs for pod in b.unplaced)
            contested = len(priorities) > 1 and any(
                batch.left and any(self.new_nodes.fit(option, batch) for option in self.new_nodes.options)
                for batch in batches
            )
            if not contested and all(len(gangs[gang]) - short[gang.name] >= need for gang, need in needs.items()):
                self._batches += batches
                return
            cluster.roll_back(mark)
        for priority in priorities:
            for gang, need in needs.items():
                if max(pod.priority for pod in gangs[gang]) == priority:
                    self._place_gang(gang, gangs[gang], need, running.get(gang.name, []))
            self._batches += self.placer.place([pod for pod in loose if pod.priority == priority])

    def _place_gang(self, gang: Gang, pods: list[Pod], need: int, running: list[Pod]) -> None:
        cluster = self._cluster
        best: tuple[int, str, list[Obstacle]] = (-1, f"no node has the label {gang.topology_key}", [])
        for members in self._confinements(gang, pods, running):
            mark = cluster.mark()
            batches = self.placer.place(members)
            placed = sum(batch.done for batch in batches)
            if placed >= need:
                self._batches += batches
                return
            if placed > best[0]:
                best = placed, *explain_wait(self.new_nodes, next(batch for batch in batches if batch.left))[1:]
            cluster.roll_back(mark)
        if not self._learn_for_gang(pods, need):
            self._break(
                gang, pods, f"it needs {need} more members and only {max(best[0], 0)} can be placed: {best[1]}", best[2]
            )

    def _learn_for_gang(self, pods: list[Pod], need: int) -> bool:
        """A gang that would be complete if a guess held gets the one node that tests the guess."""
        batches = batch_up(self._cluster, pods)
        doubtful = [
            b for b in batches if any(getattr(o.fit(b.pod_class), "guessed", False) for o in self.new_nodes.options)
        ]
        if not doubtful:
            return False
        with self._cluster.trial(), self.new_nodes.adding_for("pods", on_guesses=True):
            if sum(batch.done for batch in self.placer.place(pods)) < need:
                return False
        if option := self.placer.learn_for(Batch(doubtful[0].pod_class, [])):
            self._wait(pods, "node-starting", _learning(option))
        return option is not None

    def _confinements(self, gang: Gang, pods: list[Pod], running: list[Pod]) -> list[list[Pod]]:
        """The members, pinned in turn to each domain that the gang could have."""
        key, nodes = gang.topology_key, self._cluster.nodes
        if not key:
            return [pods]
        places = [nodes[pod.spec.node_name].labels for pod in running if pod.spec.node_name in nodes][:1] or [
            *(node_info.labels for node_info in (*self.upcoming, *self.placer.ready_nodes)),
            *(node.info.labels for node in self.placer.draining),
            *(
                option.template_node.template.labels
                for option in sorted(self.new_nodes.options, key=lambda option: option.cost)
            ),
        ]
        values = list(dict.fromkeys(labels[key] for labels in places if key in labels))
        units = [o for o in self.new_nodes.options if o.group.group.spec.unit and o.group.group.spec.unit.label == key]
        fresh = (
            []
            if running
            else [self.new_nodes.next_domain(o) for o in (self.new_nodes.options if key == HOSTNAME else units)]
        )
        return [
            [
                replace(pod, spec=replace(pod.spec, node_selector={**(pod.spec.node_selector or {}), key: value}))
                for pod in pods
            ]
            for value in (*values, *fresh)
        ]

    def _break(self, gang: Gang, pods: list[Pod], reason: str, obstacles: list[Obstacle]) -> None:
        self.broken_gangs.add(gang.name)
        self._wait(pods, "gang-does-not-fit", f"gang {gang.name} cannot be completed: {reason}", obstacles)

    def _report_waiting(self) -> None:
        learning = {}
        for batch in (batch for batch in self._batches if batch.left):
            with self.new_nodes.closing(dict(self._closed_to.get(batch, ()))):
                learning[batch] = self.placer.learn_for(batch)
        for batch, option in learning.items():
            if option:
                self._wait(batch.unplaced, "node-starting", _learning(option))
            else:
                with self.new_nodes.closing(dict(self._closed_to.get(batch, ()))):
                    self._wait(batch.unplaced, *explain_wait(self.new_nodes, batch))
        for key, node in self.placer.queued.items():
            self.waiting.append(
                Waiting(key, "pod-terminating", f"a pod that is shutting down on {node} will free its room")
            )
        for node_info, pods in placements_of(self._batches).items():
            if group := self.upcoming.get(node_info):
                which = f"node {node_info.name}" if is_real(node_info) else "a new node"
                self._wait(pods, "node-starting", f"{which} of group {group} is on its way and will hold it")

    def _wait(self, pods: Sequence[Pod], cause: str, summary: str, obstacles: list[Obstacle] | None = None) -> None:
        self.waiting += (Waiting(pod.key, cause, summary, obstacles or []) for pod in pods)

    def add_headroom(self) -> list[Pod]:
        """Buy what the policy's headroom and minimums need. Returns the headroom that there is room for, unseated."""
        new_nodes, placed = self.new_nodes, []
        if pods := headroom_pods(self._cluster.snapshot):
            for pod in pods:
                self._cluster.topology.expect(pod)
            with new_nodes.adding_for("headroom"):
                batches = self.placer.place(pods, preempting=False)
            for batch in batches:
                if batch.left and not self.placer.learn_for(batch):
                    short = f"headroom {headroom_name(batch.pods[-1])} is short of {counted(batch.left, 'replica')}"
                    self.notes.append(f"{short}: {explain_wait(new_nodes, batch)[1]}")
            placed = [pod for batch in batches for pod in batch.pods[: batch.done]]
            self._batches += batches
        self.notes += grow_to_limit_minimums(new_nodes)
        return placed

    def placements(self) -> dict[NodeInfo, list[Pod]]:
        return placements_of(self._batches)

    def schedulable(self, placements: dict[NodeInfo, list[Pod]]) -> dict[str, str]:
        """The pods that wait for nothing but the scheduler, each with its node."""
        found, unready = {}, set()
        for node_info, pods in placements.items():
            node_state = self._state.nodes.get(node_info.name)
            for pod in pods:
                # A pod that is given room on a node with pods that are ending may have to wait for them.
                waits = pod.key in self.placer.queued or (
                    node_state and node_state.has_ending_pods and pod.status.nominated_node_name
                )
                if node_state and node_info is node_state.info and not waits and pod.key not in self._batching:
                    found[pod.key] = node_info.name
                elif pod.key in self._gang_names:
                    unready.add(self._gang_names[pod.key])
        return {key: node for key, node in found.items() if self._gang_names.get(key) not in unready}

    def scale_ups(self, placements: dict[NodeInfo, list[Pod]]) -> list[ScaleUp]:
        by_group: dict[str, ScaleUp] = {}
        for option, nodes, reason in self.new_nodes.planned:
            up = by_group.setdefault(option.name, ScaleUp(option.name, 0, None, [], []))
            up.add += len(nodes)
            up.price_per_hour = None if option.price is None else round(option.price * up.add, 6)
            up.reasons += [reason] if reason not in up.reasons else []
            for node in nodes:
                named = [(pod, headroom_name(pod)) for pod in placements.get(node, ())]
                up.nodes.append(
                    NewNode([pod.key for pod, room in named if not room], [room for _, room in named if room])
                )
        return [by_group[name] for name in sorted(by_group)]

    def open_nominations(self, placements: dict[NodeInfo, list[Pod]]) -> list[Nomination]:
        """For the nodes on their way, and for those that have come while their pods still wait."""
        come = {
            node: nomination.group
            for node, nomination in self._matched.items()
            if node in placements or nomination.gangs & self.broken_gangs
        }
        return [self.nomination(node, group, placements) for node, group in (self.upcoming | come).items()]

    def nomination(self, node: NodeInfo, group: str, placements: dict[NodeInfo, list[Pod]]) -> Nomination:
        pods = tuple(pod.key for pod in placements.get(node, ()))
        gangs = (
            frozenset(self._gang_names[key] for key in pods if key in self._gang_names) if self._gang_names else None
        )
        earlier = self._matched[node].gangs if node in self._matched and not pods else frozenset()
        return Nomination(group, node.name if is_real(node) else "", pods, gangs or earlier)


def _learning(option: ExpansionOption) -> str:
    return f"it selects on something that only a real node can show, so one node of group {option.name} comes first"
