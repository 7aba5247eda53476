"""Pods that a scheduler makes to stand for others. Nodes are bought for one of each pair, never for both."""

from collections import Counter
from collections.abc import Iterator, Sequence

from gpuscale.model.pods import Pod
from gpuscale.model.snapshot import Snapshot
from gpuscale.scheduling.gangs.declared import is_yunikorn_placeholder, yunikorn_app

_TASK_GROUP = "yunikorn.apache.org/task-group-name"


def counted_instead(pending: Sequence[Pod], snapshot: Snapshot) -> dict[str, str]:
    """The pods in whose place another is counted, each with the reason."""
    return dict((*_kai(pending, snapshot), *_yunikorn(pending, snapshot)))


def waits_for_placeholders(pod: Pod) -> str:
    """Its YuniKorn application, if it is in a task group. It is not bound before all the placeholders are."""
    return yunikorn_app(pod) if _TASK_GROUP in pod.metadata.annotations else ""


def _kai(pending: Sequence[Pod], snapshot: Snapshot) -> Iterator[tuple[str, str]]:
    """Its adjuster asks for whole GPUs on behalf of fractions, for autoscalers that cannot read them."""
    for pod in pending:
        if name := pod.metadata.labels.get("shared-gpu-pod-name"):
            key = f"{pod.metadata.labels.get('shared-gpu-pod-namespace')}/{name}"
            if key in snapshot.all(Pod):
                yield pod.key, f"KAI made it to stand for pod {key}, which is counted"


def _yunikorn(pending: Sequence[Pod], snapshot: Snapshot) -> Iterator[tuple[str, str]]:
    real = [pod for pod in pending if _TASK_GROUP in pod.metadata.annotations and not is_yunikorn_placeholder(pod)]
    placeholders = Counter(
        _task_group(pod)
        for pod in (snapshot.all(Pod).values() if real else ())
        if _TASK_GROUP in pod.metadata.annotations and is_yunikorn_placeholder(pod) and not pod.finished
    )
    for pod in real:
        if placeholders[_task_group(pod)] > 0:
            placeholders[_task_group(pod)] -= 1
            yield pod.key, "it will take the place of one of YuniKorn's placeholders, which is counted"


def _task_group(pod: Pod) -> tuple[str, str]:
    return yunikorn_app(pod), pod.metadata.annotations[_TASK_GROUP]
