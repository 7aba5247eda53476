"""What keeps a node whatever happens to the others."""

from gpuscale.clusterstate.memory import State
from gpuscale.clusterstate.nodes import NodeFacts, Phase
from gpuscale.clusterstate.state import GroupView, Survey
from gpuscale.hardware.inventory import PoolUse
from gpuscale.model.dra import ResourceClaim
from gpuscale.model.duration import show_duration
from gpuscale.model.kinds import CONFIGURATION, KIND_OF
from gpuscale.model.nodes import Node
from gpuscale.model.snapshot import Snapshot
from gpuscale.model.wording import counted, listed
from gpuscale.planning.scale_down.blocking_pods import DO_NOT_DISRUPT, SCALE_DOWN_DISABLED, Keep, first_protection
from gpuscale.planning.scale_down.unreadable import unreadable_keep
from gpuscale.scheduling.cluster import Cluster
from gpuscale.scheduling.dra.layout import places


def unreadable_kind(snapshot: Snapshot) -> str:
    """The configuration is judged apart, since it may come from files."""
    for struct, reason in snapshot.unknown.items():
        if KIND_OF[struct].planning and struct not in CONFIGURATION:
            return f"{KIND_OF[struct].resource} cannot be read ({reason})"
    return ""


def cluster_keep(cluster: Cluster, survey: Survey) -> Keep | None:
    """Why no node at all may go."""
    if unreadable := unreadable_kind(cluster.snapshot):
        return Keep("unknown", f"{unreadable}, and nothing is removed on an unknown")
    rules = survey.policy.scale_down
    unready = sum(facts.phase is Phase.UNREADY for facts in survey.nodes.values())
    if unready > rules.tolerated_unready_nodes and unready > rules.max_unready_share * len(survey.nodes):
        return Keep("cluster-unhealthy", f"{unready} of {len(survey.nodes)} nodes are unready, so none is removed")
    return None


def disabled(facts: NodeFacts, view: GroupView, survey: Survey, state: State) -> Keep | None:
    spec = view.group.spec
    if survey.policy.paused or spec.paused:
        return Keep("scale-down-disabled", f"{'the policy' if survey.policy.paused else 'its group'} is paused")
    if not (survey.policy.scale_down.enabled if spec.scale_down.enabled is None else spec.scale_down.enabled):
        return Keep("scale-down-disabled", "scaleDown.enabled is false")
    if why := state.dry_run.get(view.name):
        return Keep("scale-down-disabled", f"its group is only a dry run: {why}")
    if view.state.out_of_reach:
        return Keep("scale-down-disabled", view.state.out_of_reach)
    if key := annotated_to_stay(facts.host.node):
        return Keep("scale-down-disabled", f"the node is annotated {key}")
    return None


def annotated_to_stay(node: Node) -> str:
    notes = node.metadata.annotations
    return next((key for key in (SCALE_DOWN_DISABLED, DO_NOT_DISRUPT) if notes.get(key) == "true"), "") if notes else ""


def own_keep(facts: NodeFacts, view: GroupView, cluster: Cluster, survey: Survey, now: float) -> Keep | None:
    if keep := unreadable_keep(facts, cluster.snapshot):
        return keep
    if facts.phase is Phase.STARTING:
        age, deadline = show_duration(now - facts.created), show_duration(view.provision_time)
        state = (
            "held until its pods are nominated" if facts.held and not facts.awaits(view.template) else "not usable yet"
        )
        return Keep("node-starting", f"it is {age} old and {state}; it has {deadline} to come up")
    if facts.phase is Phase.DEVICES_MISSING:
        lacking = listed(sorted(view.template.required - facts.inventory.offered)) or "its GPUs"
        return Keep("devices-missing", f"it has withdrawn {lacking}, as in a driver upgrade")
    if pool := facts.inventory.broken_pool:
        return Keep("pool-incomplete", f"in pool {pool}, {pool.problem}")
    for pool, _, visible, own in facts.host.views:
        for place in places(pool.ledger.busy & visible & ~own):
            if pool.reach_of(place) is not None:
                name = pool.layout.devices[place].name
                claims = (
                    key
                    for key, held in cluster.devices.holders.get(pool.key, {}).items()
                    if any(r.device == name for r in held)
                )
                return Keep(
                    "multi-host-device",
                    f"device {pool}/{name} spans it and is held by {listed(claims) or 'a pending pod'}",
                )
    own_threshold = view.group.spec.scale_down.utilization_threshold
    threshold = survey.policy.scale_down.utilization_threshold if own_threshold is None else own_threshold
    busy = facts.phase is Phase.READY and facts.inventory.utilization > threshold + 1e-9
    if busy and not _serves_only_itself(facts, cluster):
        return Keep("utilized", f"{describe_utilization(facts, cluster)}, over the threshold of {threshold:.0%}")
    return first_protection(facts.workload, cluster.snapshot)


def _serves_only_itself(facts: NodeFacts, cluster: Cluster) -> bool:
    """DaemonSet and mirror pods keep nothing, however much they use."""
    if not all(pod.belongs_to_node for pod in facts.pods):
        return False
    daemons = {pod.name for pod in facts.pods}
    for key in (key for use in facts.inventory.pools for key in claims_behind(use, cluster)):
        claim = cluster.snapshot.get(ResourceClaim, key)
        if (
            claim is None
            or not claim.status.reserved_for
            or any(c.name not in daemons for c in claim.status.reserved_for)
        ):
            return False
    return True


def claims_behind(use: PoolUse, cluster: Cluster) -> list[str]:
    holders = cluster.devices.holders.get(use.pool.key, {}) if use.pool else {}
    return sorted(key for key, results in holders.items() if not all(result.admin_access for result in results))


def describe_utilization(facts: NodeFacts, cluster: Cluster) -> str:
    inventory = facts.inventory
    use = next((use for use in inventory.pools if use.name == inventory.basis), None)
    if use is None:
        return f"its {inventory.basis} is {inventory.utilization:.0%}" + (" requested" * (" " not in inventory.basis))
    held = f"{round(use.used, 2):g} of {counted(use.total, 'device')}"
    if use.pool is None:
        return f"{held} from its device plugin are requested ({use.share:.0%})"
    return f"in pool {use.name}, {held} are in use ({use.share:.0%}) by {listed(claims_behind(use, cluster), 2)}"
