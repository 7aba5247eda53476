import pytest

from gpuscale.model.pods import Pod
from gpuscale.scheduling.requests import pod_requests_of
from tests.builders import pod, snapshot_of


@pytest.mark.parametrize(
    ("wanted", "running", "allocated", "reason", "counts"),
    [(1, 2, 3, "Deferred", 3), (1, 3, 2, "Deferred", 3), (4, 1, 2, "Deferred", 4), (4, 1, 2, "Infeasible", 2)],
)
def test_what_a_pod_takes_during_a_resize(wanted, running, allocated, reason, counts):
    container = {"name": "main", "resources": {"requests": {"cpu": running}}, "allocatedResources": {"cpu": allocated}}
    status = {"containerStatuses": [container], "conditions": [{"type": "PodResizePending", "reason": reason}]}
    resized = snapshot_of(pod("p", on="n", cpu=str(wanted), status=status)).get(Pod, "default/p")
    assert pod_requests_of(resized).requests["cpu"] == counts * 1000
