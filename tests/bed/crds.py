"""Installs CustomResourceDefinitions. They outlive the test, so installing again changes nothing."""

from pathlib import Path

import yaml

from gpuscale.kube.client import path_of
from tests.bed.control_plane import eventually

CHART = Path(__file__).parents[2] / "deploy/chart"


def committed_crds():
    return [yaml.safe_load(path.read_text()) for path in sorted((CHART / "crds").glob("*.yaml"))]


def install_crds(plane, definitions=None):
    """The chart's own by default. Returns once they are served."""
    for definition in definitions or committed_crds():
        if not plane.client.find(plane.path(definition)):
            plane.create(definition)
        spec = definition["spec"]
        eventually(lambda spec=spec: _is_served(plane, spec), f"{spec['names']['plural']} to be served")


def _is_served(plane, spec):
    api_version, plural = f"{spec['group']}/{spec['versions'][0]['name']}", spec["names"]["plural"]
    listed = (plane.client.find(path_of(api_version, "")) or {}).get("resources", ())
    return (
        any(group["name"] == spec["group"] for group in plane.client.get("/apis")["groups"])
        and any(resource["name"] == plural for resource in listed)
        and plane.client.find(path_of(api_version, plural))
    )


def provisioning_request_crd():
    """The chart's, which has no template syntax but its first and last lines."""
    return yaml.safe_load("\n".join((CHART / "templates/provisioningrequests.yaml").read_text().splitlines()[1:-1]))
