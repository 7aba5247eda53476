import sys

import pytest

from gpuscale.model.config import PROVIDER_NAMES, NodeGroup
from gpuscale.providers import ProviderError
from gpuscale.providers.registry import PROVIDERS, name_at_provider
from tests.builders import group, snapshot_of
from tests.providers.beds import provider_for


def test_every_field_of_the_spec_has_an_entry():
    assert tuple(PROVIDERS) == PROVIDER_NAMES
    with pytest.raises(ProviderError, match=r"give one of sandbox, clusterAPI, aws, gke and plugin$"):
        provider_for({})


@pytest.mark.parametrize(
    ("spec", "name"),
    [
        (None, ""),
        ({"sandbox": {}}, ""),
        ({"clusterAPI": {"name": "l4", "namespace": "fleet"}}, "fleet/l4"),
        ({"aws": {"autoScalingGroup": "eks-l4"}}, "eks-l4"),
        ({"gke": {"project": "lab", "zone": "a", "instanceGroup": "gke-l4"}}, "gke-l4"),
    ],
)
def test_the_name_at_the_provider(spec, name):
    assert name_at_provider(snapshot_of(group("pool", provider=spec)).all(NodeGroup)["pool"]) == name


def test_plugins_come_from_entry_points(tmp_path, monkeypatch):
    (tmp_path / "metal_plugin.py").write_text(
        "def make(group):\n    return group.spec.provider.plugin.config['rack']\n"
    )
    info = tmp_path / "metal-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: metal\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[gpuscale.providers]\nmetal = metal_plugin:make\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert provider_for({"plugin": {"name": "metal", "config": {"rack": 7}}}) == 7
    with pytest.raises(ProviderError, match="metal failed to start: KeyError"):
        provider_for({"plugin": {"name": "metal"}})
    with pytest.raises(ProviderError, match=r"entry point wood .*installed: metal"):
        provider_for({"plugin": {"name": "wood"}})


def test_a_missing_extra_is_named(monkeypatch):
    for name in ("api", "provider"):
        monkeypatch.delitem(sys.modules, f"gpuscale.providers.aws.{name}", raising=False)
    monkeypatch.setitem(sys.modules, "boto3", None)
    with pytest.raises(ProviderError, match=r"gpuscale\[aws\]"):
        provider_for({"aws": {"autoScalingGroup": "pool"}})
