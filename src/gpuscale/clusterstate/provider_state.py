"""What holds a group up at its provider. `plan` and `why` ask no provider, and learn it from the group's conditions."""

from collections.abc import Sequence

from gpuscale.clusterstate.memory import GroupMemory
from gpuscale.clusterstate.nodes import NodeState
from gpuscale.model.meta import find_condition
from gpuscale.model.wording import counted

CAN_SHRINK = "CanShrink"
CAPACITY_GRANTED = "CapacityGranted"


def queue_of(memory: GroupMemory) -> str:
    """Empty unless machines are queued."""
    if memory.report is None:
        return _recorded(memory, CAPACITY_GRANTED)
    queued = sum(machine.state == "queued" for machine in memory.report.machines)
    if not queued:
        return ""
    return f"the cloud has queued {counted(queued, 'machine')} until it has capacity, which can take hours"


def refusal_to_shrink(memory: GroupMemory) -> str:
    """Why the provider would refuse to delete some or all of the machines, if it would."""
    report = memory.report
    if report is None:
        return _recorded(memory, CAN_SHRINK)
    if report.floor >= report.target > 0:
        return report.floor_reason or f"it keeps at least {counted(report.floor, 'machine')}"
    return next(iter(report.undeletable.values()), "")


def refusal_to_delete(memory: GroupMemory, nodes: Sequence[NodeState]) -> str:
    """Why it would refuse one of these. A controller that has the report lists only the others as unneeded."""
    if memory.report is None:
        unneeded = all(node.name in memory.status.unneeded_since for node in nodes)
        return "" if unneeded else _recorded(memory, CAN_SHRINK)
    return next(filter(None, (memory.report.undeletable.get(node.provider_id) for node in nodes)), "")


def _recorded(memory: GroupMemory, name: str) -> str:
    condition = find_condition(memory.status.conditions, name)
    return condition.message if condition and condition.status == "False" else ""
