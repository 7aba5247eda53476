"""Fixes to paste. Every name from the cluster is quoted for the shell or for YAML."""

import json
import re
import shlex

from gpuscale.model.meta import Namespaced, Taint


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


def toleration_for(taint: Taint) -> str:
    match = f"operator: Equal, value: {yaml_text(taint.value)}" if taint.value else "operator: Exists"
    return f"tolerations:\n- {{key: {yaml_text(taint.key)}, {match}, effect: {yaml_text(taint.effect)}}}"


def with_paste(advice: str, paste: str) -> str:
    """The first line is prose. What follows is to be pasted as it stands."""
    return f"{advice}:\n{paste}"
