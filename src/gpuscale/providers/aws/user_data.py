"""The kubelet's settings in an instance's user data: nodeadm's NodeConfigs, Bottlerocket's TOML, or a script."""

import base64
import email
import re
import tomllib
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import yaml

from gpuscale.providers.template_tags import pairs_in

_MOST_BYTES = 1 << 20
_OTHER_DISKS = re.compile(r"(?i)RAID\W?1?0|local[-_]disks|ephemeral-storage +(init|bind)|mdadm|mkfs")
_NAMES = {"kubeReserved": "kube-reserved", "systemReserved": "system-reserved", "evictionHard": "eviction-hard"}


@dataclass
class UserData:
    max_pods: int = 0
    max_pods_expression: str = ""
    tables: dict[str, dict[str, str]] = field(default_factory=lambda: {flag: {} for flag in _NAMES.values()})
    """By the kubelet's flag."""
    is_bottlerocket: bool = False
    mounts_disks: bool = False
    """The kubelet's files may then be on another disk than the usual one."""


def read_user_data(encoded: str) -> UserData:
    """What cannot be read is passed over. As on the node, a later value wins, and a flag wins over any file."""
    found, parts = UserData(), _parts(encoded)
    for part in parts:
        with suppress(yaml.YAMLError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
            kubelet = yaml.safe_load(part)["spec"]["kubelet"]
            found.max_pods_expression = str(kubelet.get("maxPodsExpression") or found.max_pods_expression)
            _take(found, {_NAMES.get(name, name): value for name, value in kubelet["config"].items()}, "maxPods")
        with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
            settings = tomllib.loads(part)["settings"]
            found.is_bottlerocket = True
            _take(found, settings["kubernetes"], "max-pods")
    text = re.sub(r"(?m)(^|\s)#.*", "", "\n".join(parts))
    for number in re.findall(r"""--max-pods[= ]["']?([0-9]{1,6})\b""", text):
        found.max_pods = int(number)
    for flag, table in found.tables.items():
        for pairs in re.findall(rf"""--{flag}[= ]["']?([\w.,=<%-]+)""", text):
            table |= {name: value for name, value in pairs_in(pairs.replace("<", "=")).items() if value}
    found.mounts_disks = bool(_OTHER_DISKS.search(text))
    return found


def _take(found: UserData, settings: dict[str, Any], max_pods: str) -> None:
    found.max_pods = max(int(str(settings.get(max_pods, 0))), 0) or found.max_pods
    for flag, table in found.tables.items():
        table |= {name: str(value) for name, value in settings.get(flag, {}).items()}


def _parts(encoded: str) -> list[str]:
    whole = _unpacked(encoded.encode())
    message = email.message_from_bytes(whole)
    payloads = [part.get_payload(decode=True) for part in message.walk()] if message.is_multipart() else [whole]
    return [_unpacked(each).decode(errors="replace") for each in payloads if isinstance(each, bytes)]


def _unpacked(data: bytes) -> bytes:
    """The whole, and each part, may be in base64 and gzipped."""
    with suppress(ValueError):
        data = base64.b64decode(b"".join(data.split()), validate=True)
    with suppress(zlib.error):
        data = zlib.decompressobj(wbits=31).decompress(data, _MOST_BYTES) or data
    return data
