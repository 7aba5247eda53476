"""Compares each node that was bought with the template that it was bought by, and believes the node."""

from collections.abc import Sequence

from msgspec.structs import replace

from gpuscale.clusterstate.nodes import Phase
from gpuscale.clusterstate.retries import is_waiting
from gpuscale.clusterstate.state import ClusterState, GroupInfo
from gpuscale.control.actions import ActionRecord, Record
from gpuscale.control.backoff import doubled
from gpuscale.control.groups import ManagedGroup
from gpuscale.control.requests import NodeRequest, Stage, Transition
from gpuscale.hardware.corrections import find_correction
from gpuscale.hardware.learning import learn
from gpuscale.model.config import BackoffPolicy, TemplateCorrection
from gpuscale.model.meta import epoch, moment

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
    template, startup = group.uncorrected.template, group.spec.startup_taints
    # A label may come late, and a taint may go. What happens to the node later adds nothing.
    if correction and (node := state.nodes.get(correction.node)) and node.phase is Phase.READY:
        still = find_correction(template, node.info, startup, started=True, only=correction.pieces)
        if still is None or still.pieces != correction.pieces:
            correction = still and replace(still, until=correction.until, nodes=correction.nodes)
    for request, _, reached in transitions:
        started = reached is Stage.READY
        bought = request.digest == group.digest and managed.keeps(request.provider_id) and request.node in state.nodes
        if bought and started:
            born_with = learn([state.nodes[request.node].info], startup).taints
            managed.set_status(boot_taints=tuple(map(str, born_with or ())))
        if bought and (started or (reached is Stage.REGISTERED and not correction)):
            found = find_correction(template, state.nodes[request.node].info, startup, started=started)
            correction = found and _following(found, correction, request, state.policy.backoff, now)
            if correction and correction.until and correction.nodes == 1 and group.size > 1:
                # Its pods get another node at once. The rest of their gang, or burst, must not suffer for it.
                correction, request.judged = replace(correction, until=moment(request.asked)), True
                record(ActionRecord(now, "notice", group.name, f"{correction.message}, unlike its group's template"))
    if correction != before:
        managed.set_status(template_correction=correction)
        if correction and (pieces := _in_force(correction, now)) and pieces != _in_force(before, now):
            message = f"the template of group {group.name} is too hopeful, and yields: {correction.message}"
            record(ActionRecord(now, "notice", group.name, message))


def _in_force(correction: TemplateCorrection | None, now: float) -> tuple[str, ...]:
    return correction.pieces if correction and is_waiting(correction, now) else ()


def _following(
    found: TemplateCorrection, last: TemplateCorrection | None, request: NodeRequest, rules: BackoffPolicy, now: float
) -> TemplateCorrection:
    """A missing GPU, or a taint, may be the fault of one node or one hour. Only a repeat after a wait makes sure."""
    last = last if last and set(last.pieces) >= set(found.pieces) else None
    nodes = last.nodes + (last.node != found.node) if last else 1
    repeated = last is not None and (last.until is None or request.asked >= epoch(last.until))
    sure = _FIXED_AT_BOOT.issuperset(found.pieces) or (repeated and nodes >= rules.max_failed_boots)
    wait = doubled(rules.initial.seconds, nodes + 1, rules.futile_max.seconds)
    return replace(found, until=None if sure else moment(now + wait), nodes=nodes)
