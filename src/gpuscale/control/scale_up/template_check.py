"""Compares each node that was bought with the template that it was bought by, and believes the node."""

from collections.abc import Sequence

from msgspec.structs import replace

from gpuscale.clusterstate.nodes import Phase
from gpuscale.clusterstate.state import ClusterState, GroupInfo
from gpuscale.control.actions import ActionRecord, Record
from gpuscale.control.backoff import doubled
from gpuscale.control.groups import ManagedGroup
from gpuscale.control.requests import Stage, Transition
from gpuscale.hardware.corrections import find_correction
from gpuscale.model.config import BackoffPolicy, TemplateCorrection
from gpuscale.model.meta import moment

_FIXED_AT_BOOT = {"cpu", "memory", "pods", "ephemeral-storage"}


def check_template(
    managed: ManagedGroup,
    group: GroupInfo,
    state: ClusterState,
    transitions: Sequence[Transition],
    record: Record,
    now: float,
) -> None:
    before = correction = managed.status.template_correction
    startup = group.spec.startup_taints
    # A label may come late, and a taint may go. What happens to the node later adds nothing.
    if correction and (node := state.nodes.get(correction.node)) and node.phase is Phase.READY:
        still = find_correction(group.uncorrected, node.info, startup, started=True, only=correction.pieces)
        if still is None or still.pieces != correction.pieces:
            correction = still and _following(still, correction, state.policy.backoff, now)
    for request, _, reached in transitions:
        started = reached is Stage.READY
        bought = request.digest == group.digest and managed.keeps(request.provider_id) and request.node in state.nodes
        if bought and (started or (reached is Stage.REGISTERED and not correction)):
            found = find_correction(group.uncorrected, state.nodes[request.node].info, startup, started=started)
            correction = found and _following(found, correction, state.policy.backoff, now)
    if correction != before:
        managed.set_status(template_correction=correction)
        if correction and (before is None or before.pieces != correction.pieces):
            message = f"the template of group {group.name} is too hopeful, and yields: {correction.message}"
            record(ActionRecord(now, "notice", group.name, message))


def _following(
    found: TemplateCorrection, last: TemplateCorrection | None, rules: BackoffPolicy, now: float
) -> TemplateCorrection:
    """A GPU that is missing, or a taint, may be one node's misfortune. It takes several in a row to be sure."""
    nodes = last.nodes + (last.node != found.node) if last and set(last.pieces) >= set(found.pieces) else 1
    sure = _FIXED_AT_BOOT.issuperset(found.pieces) or nodes >= rules.max_failed_boots
    wait = doubled(rules.initial.seconds, nodes + 1, rules.futile_max.seconds)
    return replace(found, until=None if sure else moment(now + wait), nodes=nodes)
