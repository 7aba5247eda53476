"""The kubelet's settings, which an instance template's metadata states in up to three places."""

import re
from collections.abc import Iterator

import yaml

from gpuscale.providers.template_tags import pairs_in

_FLAGS = {"kubeReserved": "kube-reserved", "systemReserved": "system-reserved", "evictionHard": "eviction-hard"}
_HINTS = {"kubeReserved": "kube_reserved", "evictionHard": "evictionHard"}


class Kubelet:
    def __init__(self, metadata: dict[str, str]) -> None:
        self.environment = _environment(metadata.get("kube-env", ""))
        self.hints = pairs_in(self.environment.get("AUTOSCALER_ENV_VARS", ""), ";")
        """What GKE writes down for Cluster Autoscaler."""
        arguments = " ".join(self.environment.get(name, "") for name in ("KUBELET_ARGS", "KUBELET_TEST_ARGS"))
        self._flags = dict(re.findall(r"--([\w-]+)=(\S+)", arguments))
        try:
            config = yaml.safe_load(metadata.get("kubelet-config", ""))
        except yaml.YAMLError:
            config = None
        self._config = config if isinstance(config, dict) else {}

    @property
    def max_pods(self) -> list[str]:
        return [str(each) for each in (self._flags.get("max-pods"), self._config.get("maxPods")) if each]

    def stated(self, setting: str, key: str) -> Iterator[str]:
        """Every value given for one key of kubeReserved, systemReserved or evictionHard."""
        hint, flag = self.hints.get(_HINTS.get(setting, ""), ""), self._flags.get(_FLAGS[setting], "")
        for table in (self._config.get(setting), pairs_in(hint), pairs_in(flag.replace("<", "="))):
            if isinstance(table, dict) and key in table:
                yield str(table[key])


def _environment(text: str) -> dict[str, str]:
    """One `NAME: value` an entry. A long value goes on in indented lines."""
    entries = re.findall(r"(?m)^(\w+):(.*(?:\n[ \t].*)*)", text)
    return {name: " ".join(value.split()).strip("'\"") for name, value in entries}
