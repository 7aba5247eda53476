"""What must hold, judged from what really happens in the fake cluster and cloud."""

import math

from tests.faults.objects import ATOMIC, CORDONED, DELETING, DO_NOT_DISRUPT, DRAINING, HOLD, REPLACE

REACTION = 110
"""How long a change can go unheeded: a dead watch passes for a quiet one for 55 s, and a slow call takes the rest."""
DELAY_AFTER_MOVE = 240
_FRESH = 75
"""How long before a deletion the read that allowed it may lie."""


def _unit_of(node):
    return [each for each in node.machine.pool.machines if each.unit == node.machine.unit and each.node]


def _is_interrupted(node):
    return any(each.interruption is not None for each in _unit_of(node))


class Oracle:
    def __init__(self, world):
        self._world = world
        self._cluster = world.cluster
        self._clock = world.clock
        self.violation = ""
        self._read_at = {}
        self._paused_since = {}
        self._kept_since = {}
        self._unreadable_since = {}
        self.steered_at, self.cordoned_at = [], []
        self.cordoned_by_hand = set()
        self._broken = {}
        self._cluster.watchers.append(self.note_node)
        self.resized_by_hand_at = -math.inf
        self.calm_from = math.inf

    def fail(self, what):
        self.violation = self.violation or what
        self._clock.halted = True

    def note_read(self, plural, name):
        self._read_at[plural, name] = self._clock.now

    def note_pause(self, name, paused):
        """Of a group, or with no name of all. A policy that cannot be used is a pause too."""
        if paused:
            self._paused_since.setdefault(name, self._clock.now)
        else:
            self._paused_since.pop(name, None)

    def note_unreadable(self, name, unreadable):
        since = self._unreadable_since.pop(name, self._clock.now)
        self._unreadable_since |= {name: since} if unreadable else {}

    def note_annotated_to_stay(self, node):
        self._kept_since[node] = self._clock.now

    def _check_not_paused(self, pool, what):
        if any(self._clock.now > self._paused_since.get(name, math.inf) + REACTION for name in ("", pool.name)):
            self.fail(f"{what} during a pause")

    def replica_writes(self, replica, what):
        if self._world.api.lease_holder != replica.identity:
            self.fail(f"{replica.name} {what} without the lease")

    def drain_begins(self, node):
        self._check_not_paused(node.machine.pool, f"{node.name} was tainted")
        nodes = [each for each in self._cluster.nodes.values() if each.has_taint(DRAINING)]
        nodes = [each for each in nodes if each.machine.asked_to_end_at is None and not _is_interrupted(each)]
        nodes = [each for each in nodes if each.machine in each.machine.pool.live]
        spec, names = self._world.policy.spec, ", ".join(each.name for each in nodes)
        if len({each.machine.unit for each in nodes}) > spec["scaleDown"]["maxParallelDrains"]:
            self.fail(f"{names} are drained at once, past maxParallelDrains")
        voluntary = {each.machine.unit for each in nodes if self._is_sound(each) and not self._may_be_surplus(each)}
        for budget in spec.get("disruptionBudgets", ()) if self._clock.now > self.calm_from + REACTION else ():
            if len(voluntary) > budget["nodes"] and node.machine.unit in voluntary:
                self.fail(f"{names} are drained at once, past the disruption budget")

    def _may_be_surplus(self, node):
        """No budget covers the new, unused nodes of a set that cannot be completed."""
        is_new = self._clock.now - node.machine.created < self._world.provision_time
        return self._world.has_sets and is_new and not self._cluster.pods_on(node.name)

    def _is_sound(self, node):
        return all(each.up and each.node.ready and not each.node.broken for each in _unit_of(node))

    def _is_to_be_replaced(self, node):
        pool = node.machine.pool
        marked = (each.revision != pool.revision or REPLACE in each.node.annotations for each in _unit_of(node))
        return not self._is_sound(node) or any(marked) or "expireAfter" in self._cluster.groups[pool.name].spec

    def _may_be_forced(self, pod):
        """By a notice that is running out, or by the repair's deadline."""
        machine, now = pod.machine, self._clock.now
        early = pod.app.grace + 40 + max(self._world.clock_error, 0)
        for each in _unit_of(machine.node):  # a unit ends with the first of its machines
            if each.interruption is not None and (not each.announced or each.interruption - now < early):
                return True
        deadline = self._world.policy.spec["repair"].get("deadline")
        spans = (self._broken.get(each.node, (math.inf, 0)) for each in _unit_of(machine.node) if deadline)
        return any(first + 70 + int(deadline[:-1]) <= now * 1.03 and now < last + REACTION for first, last in spans)

    def note_node(self, node, gone):
        """From when until when it was broken."""
        if node.plural == "nodes":
            first, last = self._broken.get(node, (self._clock.now, -math.inf))
            if node.broken or not node.ready or not node.machine.up:
                self._broken[node] = first, math.inf
            elif last == math.inf:
                self._broken[node] = first, self._clock.now

    def node_is_steered(self, node):
        self.steered_at.append(self._clock.now)
        if node.avoided:
            self._check_not_paused(node.machine.pool, f"{node.name} got a soft taint")

    def node_is_cordoned(self, node, cordoned):
        self.cordoned_at.append(self._clock.now)
        if cordoned:
            self._check_not_paused(node.machine.pool, f"{node.name} was cordoned")
        if node in self.cordoned_by_hand:
            self.fail(f"the cordon that an operator put on {node.name} was changed")

    def pod_is_evicted(self, pod):
        pod.app.evictions += 1
        self._check_not_paused(pod.machine.pool, f"{pod.name} was evicted")
        if pod.protected and not self._may_be_forced(pod):
            self.fail(f"the protected pod {pod.name} was evicted from {pod.node}")
        pod.app.to_replace += 1
        # While faults last, the controller's view may be old, and a crash may lose its notes.
        if pod.machine.node.ready and self._clock.now > self.calm_from + REACTION:
            self._check_move(pod)

    def _check_move(self, pod):
        others = (node for node in self._cluster.nodes.values() if node is not pod.machine.node and node.ready)
        free = (self._cluster.free(node) for node in others if pod.app.tolerant or not node.closed)
        node, pool = pod.machine.node, pod.machine.pool
        replaced = self._is_to_be_replaced(node) or _is_interrupted(node)
        if replaced and (_is_interrupted(node) or not self._has_room(pool)):
            return
        if not any(gpus >= pod.app.gpus and cpu >= pod.app.cpu for gpus, cpu in free):
            self.fail(f"{pod.name} was evicted while no node that is up had room for it")
        recent = pod.replaces and max(self.calm_from, self._clock.now - DELAY_AFTER_MOVE + 2) < pod.created
        if recent and self._world.consolidates and not replaced:
            self.fail(f"{pod.name} was evicted, though it had only just replaced an evicted pod")

    def _has_room(self, pool):
        total, most = (
            sum(each.target for each in self._world.pools.values()),
            self._cluster.groups[pool.name].spec["maxSize"],
        )
        return (
            pool.target + pool.unit_size <= min(most, pool.stock) and total + pool.unit_size <= self._world.node_limit
        )

    def request_is_answered(self, request, status):
        before, after = (
            {each["type"] for each in its.get("conditions", ()) if each["status"] == "True"}
            for its in (request.status, status)
        )
        self._world.tell(f"{request.name} is {', '.join(sorted(after))}: {status['conditions'][-1]['message']}")
        needs = {"Provisioned": "Accepted", "Failed": "Accepted", "BookingExpired": "Provisioned"}
        if (
            before - after
            or before & {"Failed", "BookingExpired"}
            or any(needs[c] not in before for c in after & needs.keys())
        ):
            self.fail(f"{request.name} went from {sorted(before)} to {sorted(after)}")
        if "Provisioned" in after - before and self._clock.now > self.calm_from + REACTION:
            free = (self._cluster.free(node) for node in self._cluster.nodes.values() if node.ready and not node.closed)
            if sum(min(gpus // request.app.gpus, cpu // request.app.cpu) for gpus, cpu in free) < request.count:
                self.fail(f"{request.name} was provisioned, though its pods have no room on nodes that are up")

    def pool_grows(self, replica, pool, target):
        self._check_not_paused(pool, f"{pool.name} was grown")
        if target > self._cluster.groups[pool.name].spec["maxSize"]:
            self.fail(f"{pool.name} was grown to {target}, past its maxSize")
        # A replica that has never been able to read a NodeGroup cannot know of its machines.
        known = (
            each
            for each in self._world.pools.values()
            if replica.led_since < self._unreadable_since.get(each.name, math.inf)
        )
        total = sum(target if each is pool else each.target for each in known)
        if total > self._world.node_limit and self._clock.now > self.resized_by_hand_at + REACTION:
            self.fail(f"{pool.name} was grown to {target}, which makes {total} nodes, past the limit")

    def deletion_is_asked(self, machine, called_at):
        """The call may have been on its way for a while, and nothing can stop it then."""
        now, node = self._clock.now, machine.node
        machine.asked_to_end_at = machine.asked_to_end_at or now
        self._check_not_paused(machine.pool, f"{machine.name} was deleted")
        if self._is_booting(machine) and not self._world.has_sets:
            self.fail(f"{machine.name} was deleted while it was booting")
        registered = node is not None and node.created < self._last_read("nodes", "")
        annotated = node and self._cluster.holds(node) and DO_NOT_DISRUPT in node.annotations
        if annotated and self._kept_since[node] < min(self._last_read("nodes", node.name), called_at):
            self.fail(f"{machine.name} was deleted, though its node is annotated to stay")
        for pod in self._running_on(machine):
            # Nothing can stop a pod that ignores the taint, or a node that registers, just after the last look.
            came_late = pod.bound_at >= self._last_read("pods", pod.node) and self._bypasses_taint(pod)
            if not came_late and (registered or node.has_taint(DRAINING) or now > node.created + _FRESH):
                self.fail(f"{machine.name} was deleted under pod {pod.name}")

    def _is_booting(self, machine):
        """A replacement that came after the first machine's deadline is given no time."""
        allowed = self._world.provision_time * 0.95
        late = machine.first_created is not None and machine.created >= machine.first_created + allowed
        started = machine.state != "queued" and not machine.up
        return started and not late and self._clock.now < machine.created + allowed

    def machine_ends(self, machine):
        asked, node = machine.asked_to_end_at, machine.node
        for pod in self._running_on(machine) if asked is not None else ():
            if pod.bound_at > asked > node.created + _FRESH and not self._bypasses_taint(pod):
                self.fail(f"pod {pod.name} landed on {machine.name} while that was being deleted, and died")

    def _last_read(self, plural, name):
        return max(self._read_at.get((plural, name), -math.inf), self._clock.now - _FRESH)

    def _running_on(self, machine):
        pods = (pod for pod in self._cluster.pods.values() if pod.machine is machine)
        return [pod for pod in pods if pod.ends_at is None or self._clock.now < pod.ends_at]

    def _bypasses_taint(self, pod):
        return pod.app.tolerant or pod.app.pinned_to or pod.machine.node.untainted_by_hand

    def unrest(self):
        """What is still to be put right, once the faults have stopped."""
        for node in self._cluster.nodes.values():
            if node.has_taint(DRAINING) or node.has_taint(HOLD) or DELETING in node.annotations:
                return f"{node.name} still has a taint or a mark of gpuscale's"
            if CORDONED in node.annotations and not self._is_to_be_replaced(node):
                return f"{node.name} is still cordoned"
            if self._is_to_be_replaced(node) and self._could_be_replaced(node):
                return f"{node.name} has still not been replaced"
        for pool in self._world.pools.values():
            least = self._cluster.groups[pool.name].spec["minSize"]
            busy = {pod.machine.unit for pod in self._cluster.pods.values() if pod.machine in pool.live}
            if idle := pool.target - pool.unit_size >= least and [
                each.name for each in pool.live if each.unit not in busy
            ]:
                return f"{idle[0]} is still idle"
            if pool.target <= least and any(each.node and each.node.avoided for each in pool.live):
                return f"{pool.name} cannot shrink, and still has soft taints"
            if pool.target > len(pool.live) and pool.stock > len(pool.live):
                return f"{pool.name} still has a request open"
            if self._world.consolidates and pool.target > least and (cheaper := self._cheaper_than(pool)):
                return f"a node of {pool.name} could be swapped for one of {cheaper.name}"
        return next(
            (f"a pod of {app.name} could run, and waits" for app in self._cluster.apps if self._starves(app)), ""
        )

    def _could_be_replaced(self, node):
        pool, cluster = node.machine.pool, self._cluster
        guarded = {budget.app for budget in cluster.budgets.values()}
        pods = [pod for each in _unit_of(node) for pod in cluster.pods_on(each.node.name)]
        kept = any(pod.protected or pod.app in guarded or self._bypasses_taint(pod) for pod in pods)
        kept = kept or any(DO_NOT_DISRUPT in each.node.annotations for each in _unit_of(node))
        total = sum(each.target for each in self._world.pools.values())
        no_better = pool.stock < math.inf or pool.stray_taint or pool.faulty_monitor or total > self._world.node_limit
        outbid = (
            not self._has_room(pool) and any(not pod.node for pod in cluster.pods.values()) and self._is_sound(node)
        )
        return not kept and not no_better and not (outbid and pods)

    def _cheaper_than(self, pool):
        """A pool in its zone of which one node, at half the price or less, would hold the pods of one of its own."""
        cluster, pools = self._cluster, self._world.pools.values()
        if pool.unit_size > 1 or sum(each.target for each in pools) >= self._world.node_limit:
            return None
        guarded = {budget.app for budget in cluster.budgets.values()}
        for node in (machine.node for machine in pool.live if machine.node):
            pods = cluster.pods_on(node.name)
            if (
                DO_NOT_DISRUPT in node.annotations
                or self._is_to_be_replaced(node)
                or any(pod.protected or pod.app in guarded or self._bypasses_taint(pod) for pod in pods)
            ):
                continue
            for other in pools:
                spec, price = cluster.groups[other.name].spec, cluster.groups[pool.name].spec["pricePerHour"]
                grows = (
                    other.target < spec["maxSize"]
                    and other.stock == math.inf
                    and not (other.stray_taint or other.faulty_monitor)
                )
                holds = (
                    sum(pod.app.gpus for pod in pods) <= other.gpus and sum(pod.app.cpu for pod in pods) <= other.cpu
                )
                if (
                    grows
                    and holds
                    and (other.unit_size, other.zone) == (1, pool.zone)
                    and 2 * spec["pricePerHour"] <= price
                ):
                    return other
        return None

    def _starves(self, app):
        waiting = sum(not pod.node and not pod.gated for pod in self._cluster.pods_of(app))
        asking = app.request_class == ATOMIC and app.replicas and not app.admitted
        waiting = app.replicas if asking else waiting
        if not waiting or app.scheduler != "working":
            return False
        under_limit = self._world.node_limit - sum(pool.target for pool in self._world.pools.values())
        for pool in self._world.pools.values():
            nodes = min(self._cluster.groups[pool.name].spec["maxSize"] - pool.target, under_limit)
            each = min(pool.cpu // app.cpu, pool.gpus // app.gpus if app.gpus else math.inf)
            usable = pool.stock == math.inf and (app.tolerant or not pool.stray_taint)
            if usable and (nodes - nodes % pool.unit_size) * each >= (waiting if app.gang or asking else 1):
                return True
        return False
