"""Fixes to paste. Every name from the cluster is quoted for the shell or for YAML."""

import json
import re
import shlex
from collections.abc import Iterable

from gpuscale.diagnosis.answers import one_line
from gpuscale.model.meta import Namespaced, Taint, Toleration, first_untolerated


def kubectl(*words: str) -> str:
    return shlex.join(("kubectl", *words))


def kubectl_on(obj: Namespaced, *words: str) -> str:
    return kubectl("-n", obj.namespace, *words)


def yaml_text(text: str) -> str:
    plain = re.fullmatch(r"[A-Za-z][\w./-]+", text) and text.lower() not in (
        "true",
        "false",
        "yes",
        "no",
        "on",
        "off",
        "null",
    )
    return text if plain else json.dumps(text)


def tolerations_for(taints: Iterable[Taint], tolerations: tuple[Toleration, ...]) -> str:
    """For every taint still in the way, so that one paste is enough."""
    lines = ["tolerations:"]
    for taint in (each for each in taints if first_untolerated([each], tolerations)):
        match = f"value: {yaml_text(taint.value)}" if taint.value else "operator: Exists"
        lines.append(f"- {{key: {yaml_text(taint.key)}, {match}, effect: {yaml_text(taint.effect)}}}")
    return "\n".join(lines)


def with_paste(advice: str, paste: str) -> str:
    """The first line is prose. What follows is to be pasted as it stands."""
    return f"{one_line(advice)}:\n{paste}"
