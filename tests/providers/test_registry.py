import sys

import pytest

from gpuscale.providers import ProviderError
from tests.providers.beds import provider_for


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
