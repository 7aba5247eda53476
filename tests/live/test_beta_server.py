"""A server that has only a beta version of the DRA API."""

import pytest

from tests.bed.control_plane import ControlPlane, eventually
from tests.live.scenes import NEVER, rules, sandbox


@pytest.fixture(params=["v1beta1", "v1beta2"])
def plane(request, programs, tmp_path):
    plane = ControlPlane(programs, tmp_path, apis=f"resource.k8s.io/v1=false,resource.k8s.io/{request.param}=true")
    plane.slices = f"/apis/resource.k8s.io/{request.param}/resourceslices"
    try:
        plane.start(alone=True)
        yield plane
    finally:
        plane.stop()


def test_the_sandbox_publishes_its_devices_in_that_version(plane, run_controller):
    run_controller(sandbox("l4", gpus={"model": "L4", "via": "dra"}, minSize=1), rules(NEVER))
    eventually(lambda: plane.client.items(plane.slices), "a slice")
    ((device,),) = (each["spec"]["devices"] for each in plane.client.items(plane.slices))
    assert device.get("basic", device)["attributes"]["productName"] == {"string": "NVIDIA L4"}
    assert plane.client.find("/apis/resource.k8s.io/v1") is None
