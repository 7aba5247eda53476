"""The members of a gang that are made only once others run."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

from msgspec.structs import replace

from gpuscale.hardware.accelerators import uses_accelerators
from gpuscale.model.pods import Pod
from gpuscale.planning.scale_up.expected_pods import MOST_PODS, ExpectedPod
from gpuscale.scheduling.gangs.gang import Gang, Role, whole_number
from gpuscale.scheduling.gangs.implied import JOBSET, LWS


def later_members(gang: Gang, members: Sequence[Pod], running: Sequence[Pod]) -> list[Pod]:
    """They are taken to be like a member that waits. One without accelerators may be a leader unlike the rest."""
    later: list[Pod] = []
    for role in (gang.roles or (Role(None, gang.size or 0),)) if gang.serial else ():
        waiting, placed = (
            [p for p in pods if p.metadata.labels.get(gang.role_label) == role.name] for pods in (members, running)
        )
        if waiting and uses_accelerators(waiting[-1]):
            count = min(max(role.count - len(waiting) - len(placed), 0), MOST_PODS)
            for i, like in enumerate(islice(_patterns(role, waiting, placed), count)):
                # Its volumes are its own, and the others' can be made anywhere.
                later.append(
                    ExpectedPod(replace(like.metadata, name=f"{like.name}:{i}"), replace(like.spec, volumes=()))
                )
    return later


def _patterns(role: Role, waiting: Sequence[Pod], placed: Sequence[Pod]) -> Iterator[Pod]:
    """For each missing member. A JobSet's Jobs, and a LeaderWorkerSet's subgroups, may each need a domain."""
    last = waiting[-1]
    label, size = f"{JOBSET}job-index", role.job_size
    if not size:
        label = f"{LWS}subgroup-index"
        size = whole_number(last.metadata.annotations.get(f"{LWS}subgroup-size", "")) or 0
    if not size or label not in last.metadata.labels:
        yield from (last for _ in range(role.count))
        return
    made = Counter(pod.metadata.labels.get(label) for pod in (*waiting, *placed))
    like = {pod.metadata.labels.get(label): pod for pod in waiting}
    affinity = last.spec.affinity and replace(last.spec.affinity, pod_affinity=None, pod_anti_affinity=None)
    for place in range(role.count):
        # A leader that is left over belongs to the first subgroup.
        part = str(max(place - role.count % size, 0) // size)
        made[part] -= 1
        if made[part] < 0:
            meta = replace(last.metadata, labels=last.metadata.labels | {label: part})
            yield like.get(part) or Pod(meta, replace(last.spec, affinity=affinity))
