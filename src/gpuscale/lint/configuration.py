"""Decodes gpuscale's own kinds, with a finding for each field that stands in the way."""

import copy

from gpuscale.lint.findings import Manifest, Problem
from gpuscale.model.codec import decode
from gpuscale.model.coercion import UnknownFieldError
from gpuscale.model.config import API_VERSION
from gpuscale.model.errors import InputError
from gpuscale.model.kinds import CONFIGURATION, find_kind
from gpuscale.model.meta import Object
from gpuscale.model.pod_sets.parts import steps_to
from gpuscale.model.wording import nearest

_MOST_UNKNOWN = 50


def is_configuration(manifest: Manifest) -> bool:
    return manifest.api_version.startswith("gpuscale.") and manifest.kind != "Snapshot"


def read_configuration(manifest: Manifest) -> tuple[Object | None, list[Problem]]:
    """The object, or else what is wrong with it."""
    kind = find_kind(manifest.api_version, manifest.kind)
    if kind is None:
        close = nearest(manifest.kind, (struct.__name__ for struct in CONFIGURATION), 0)
        field, meant = ("apiVersion", API_VERSION) if close == manifest.kind else ("kind", close)
        summary = f"gpuscale has no {manifest.api_version} {manifest.kind}"
        return None, [Problem("invalid-configuration", field, summary, f"Write {meant}.")]
    data, problems = copy.deepcopy(manifest.data), list[Problem]()
    while len(problems) < _MOST_UNKNOWN:
        try:
            obj = decode(kind, manifest.api_version, data)
        except UnknownFieldError as error:
            # Decoding stops at the first, so take it out to find the next.
            field, _, close = str(error).rpartition(": unknown field; the nearest known one is ")
            holder, key = list(steps_to(data, field))[-1]
            del holder[key]
            summary = f"{manifest.kind} has no field {key} here; the nearest known one is {close}"
            problems.append(Problem("unknown-field", field, summary))
        except InputError as error:
            # After an unknown field, a missing one is most likely the same slip.
            return None, problems or [problem_in(error, "invalid-configuration")]
        else:
            return None if problems else obj, problems
    return None, problems


def problem_in(error: InputError, cause: str, path: str = "") -> Problem:
    """The decoder's errors read `field: what is wrong`."""
    field, named, summary = str(error).partition(": ")
    return Problem(cause, f"{path}.{field}".strip("."), summary) if named else Problem(cause, path, field)
