"""Scale-in protection that gpuscale turns on for a moment, told apart from the user's own."""

import time
from collections.abc import Collection
from contextlib import suppress
from typing import TYPE_CHECKING

from gpuscale.providers.aws.api import Aws, tags_of, translated
from gpuscale.providers.interface import PermissionDeniedError, QuotaError
from gpuscale.providers.template_tags import below

if TYPE_CHECKING:
    from mypy_boto3_autoscaling.type_defs import AutoScalingGroupTypeDef, TagTypeDef

_TAG = "gpuscale.dev/protected-"
_IN_A_TAG = 12
"""A value takes 256 characters."""
_IN_A_CALL = 50
_UNSURE_SECONDS = 30
"""How long a resize that got no reply may take to land and show."""


class Protection:
    """The instances are first listed in tags on the group, so that a successor can finish what a crash cut short."""

    def __init__(self, aws: Aws, name: str) -> None:
        self._aws = aws
        self._name = name
        self._on: set[str] = set()
        self._tags: dict[str, str] = {}
        """Those still to be deleted, less the prefix."""
        self._known: dict[str, str] = {}
        """Tags that are accounted for. One that lingers must not undo protection that the user sets afterwards."""
        self._unsure_until = 0.0

    @property
    def is_due(self) -> bool:
        """Whether there is any to turn off, and the group's capacity can be trusted."""
        return bool(self._on or self._tags) and time.monotonic() >= self._unsure_until

    def inherit(self, group: "AutoScalingGroupTypeDef") -> None:
        tags = below(_TAG, tags_of(group))
        if left := dict(tags.items() - self._known.items()):
            self._on.update(*map(str.split, left.values()))
            self._tags |= left
            self._unsure_until = time.monotonic() + _UNSURE_SECONDS
        self._known = tags | self._tags

    def turn_on(self, instances: list[str]) -> None:
        """For a resize that follows at once."""
        listed = _chunks(sorted(self._on.union(instances)), _IN_A_TAG)
        if instances:
            tags = {str(number): " ".join(chunk) for number, chunk in enumerate(listed)}
            # With no right to tag, or no room for more tags, only this process will know.
            with suppress(PermissionDeniedError, QuotaError), translated():
                self._aws.reader.create_or_update_tags(Tags=self._described(tags))
                self._tags |= tags
                self._known |= tags
        self._on.update(instances)
        self._unsure_until = time.monotonic() + _UNSURE_SECONDS
        self._set(instances, True)

    def note_resized(self) -> None:
        self._unsure_until = 0.0

    def turn_off(self, in_service: Collection[str]) -> None:
        """AWS refuses the whole call for one instance that is on its way out."""
        self._set(sorted(self._on.intersection(in_service)), False)
        self._on.clear()
        if self._tags:
            self._aws.reader.delete_tags(Tags=self._described(self._tags))
            self._tags = {}

    def _set(self, instances: list[str], protected: bool) -> None:
        for chunk in _chunks(instances, _IN_A_CALL):
            self._aws.reader.set_instance_protection(
                AutoScalingGroupName=self._name, InstanceIds=chunk, ProtectedFromScaleIn=protected
            )

    def _described(self, tags: dict[str, str]) -> list["TagTypeDef"]:
        return [
            {
                "ResourceType": "auto-scaling-group",
                "ResourceId": self._name,
                "Key": _TAG + key,
                "Value": value,
                "PropagateAtLaunch": False,
            }
            for key, value in tags.items()
        ]


def _chunks(items: list[str], size: int) -> list[list[str]]:
    return [items[start : start + size] for start in range(0, len(items), size)]
