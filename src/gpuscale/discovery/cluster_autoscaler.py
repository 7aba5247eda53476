"""Finds Cluster Autoscaler's flags and priorities, in files or in a live cluster."""

import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress

from gpuscale.discovery.pools import Pool
from gpuscale.kube.client import ApiError, Client, path_of
from gpuscale.model.codec import Json, convert
from gpuscale.model.errors import InputError
from gpuscale.model.meta import Struct
from gpuscale.sources.documents import Document

PRIORITIES = "cluster-autoscaler-priority-expander"
_PROGRAM = "cluster-autoscaler"


class _Container(Struct, frozen=True):
    image: str = ""
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()


class _Spec(Struct, frozen=True):
    containers: tuple[_Container, ...] = ()
    template: "_Holder | None" = None


class _Holder(Struct, frozen=True):
    spec: _Spec = _Spec()


class ClusterAutoscaler:
    """With none in the cluster, it has no flags."""

    def __init__(self) -> None:
        self.flags: list[tuple[str, str]] = []
        self.origin = ""
        self.priorities = ""

    def tap(self, documents: Iterator[Document]) -> Iterator[Document]:
        for document in documents:
            if document.kind == "Deployment":
                self._note_deployment(document.plain(), document.label())
            elif document.kind == "ConfigMap" and document.label().endswith(f"/{PRIORITIES}"):
                self._note_priorities(document.plain())
            yield document

    def read(self, client: Client, note: Callable[[str], None]) -> None:
        """What files have given already stays."""
        try:
            for each in () if self.origin else client.items(path_of("apps/v1", "deployments")):
                self._note_deployment(each, Document("", "Deployment", each).label())
            if self.origin and not self.priorities:
                namespace = self.value("namespace") or "kube-system"
                self._note_priorities(client.find(path_of("v1", "configmaps", PRIORITIES, namespace)) or {})
        except ApiError as error:
            if error.status != 403:
                raise
            note(f"cannot look for Cluster Autoscaler's settings: {error}")

    def values(self, *names: str) -> list[str]:
        return [value for name, value in self.flags if name in names]

    def value(self, name: str) -> str:
        return dict(self.flags).get(name, "")

    @property
    def startup_taints(self) -> tuple[str, ...]:
        return tuple(self.values("startup-taint", "ignore-taint"))

    @property
    def group_options(self) -> dict[str, str]:
        """The policy's threshold comes from the ordinary flag, which Cluster Autoscaler does not apply to GPUs."""
        ordinary, gpu = (self.value(f"scale-down-{sort}utilization-threshold") for sort in ("", "gpu-"))
        return {"scaledowngpuutilizationthreshold": gpu or "0.5"} if ordinary or gpu else {}

    @property
    def listed_groups(self) -> dict[str, tuple[int, int]]:
        """The bounds of each --nodes, by the last part of the name."""
        found = (re.fullmatch(r"([0-9]{1,5}):([0-9]{1,5}):(.+)", value) for value in self.values("nodes"))
        return {each[3].rpartition("/")[2]: (int(each[1]), int(each[2])) for each in found if each}

    def bounds_of(self, pool: Pool) -> tuple[int, int] | None:
        name = pool.short_id
        for rule in self.discovery_rules("mig"):
            least, most = rule.get("min", "0"), rule.get("max", "")
            if name.startswith(rule.get("namePrefix", "")) and re.fullmatch("[0-9]{1,5}:[0-9]{1,5}", f"{least}:{most}"):
                return int(least), int(most)
        return self.listed_groups.get(name)

    def discovery_rules(self, scheme: str) -> list[dict[str, str]]:
        """Each --node-group-auto-discovery for one provider. A group has to meet all of one rule."""
        rules = []
        for value in self.values("node-group-auto-discovery"):
            if value.startswith(f"{scheme}:"):
                terms = value.removeprefix(f"{scheme}:").removeprefix("tag=").split(",")
                rules.append({key: wanted for key, _, wanted in (term.partition("=") for term in terms) if key})
        return rules

    def _note_priorities(self, config_map: Json) -> None:
        data = config_map.get("data")
        self.priorities = str(data.get("priorities") or "") if isinstance(data, dict) else ""

    def _note_deployment(self, deployment: Json, label: str) -> None:
        with suppress(InputError):  # decoding the cluster reports a malformed one
            template = convert(deployment, _Holder).spec.template
            for container in template.spec.containers if template else ():
                words = [*container.command, *container.args]
                if "-c" in words[:-1]:
                    with suppress(ValueError):
                        words = shlex.split(words[words.index("-c") + 1].replace("\\\n", " "))
                program = re.split("[:@]", container.image.rpartition("/")[2])[0]
                if program.startswith(_PROGRAM) or any(word.endswith(f"/{_PROGRAM}") for word in words[:2]):
                    self.flags, self.origin = _flags_in(words), label


def _flags_in(words: list[str]) -> list[tuple[str, str]]:
    """`--name=value`, `--name value`, or `--name` alone for true."""
    flags = []
    for word, following in zip(words, [*words[1:], "--end"], strict=False):
        if re.match("--?[a-z]", word):
            name, equals, value = word.lstrip("-").partition("=")
            flags.append((name, value if equals else "true" if re.match("--?[a-z]", following) else following))
    return flags
