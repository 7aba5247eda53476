"""The question put to nvidia-smi, and its answer."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

QUERY = ("--query-gpu=name,memory.total,driver_version", "--format=csv,noheader,nounits")
_ROW = re.compile(r"(.+), ([0-9]{1,9}|\[.*\]), ([0-9][0-9.]*)")


class SeenGpu(NamedTuple):
    model: str
    mebibytes: int | None
    """None where it may not tell, as in a container that has a MIG instance."""
    driver_version: str


def parse(output: str) -> list[SeenGpu]:
    """Warnings may stand among the rows."""
    rows = filter(None, (_ROW.fullmatch(line.strip()) for line in output.splitlines()))
    return [SeenGpu(row[1], int(row[2]) if row[2].isdigit() else None, row[3]) for row in rows]


def describe(gpus: Sequence[SeenGpu]) -> str:
    return "; ".join(
        f"{count} x {gpu.model}{f', {gpu.mebibytes}Mi' if gpu.mebibytes else ''}, driver {gpu.driver_version}"
        for gpu, count in Counter(gpus).items()
    )


def complaint(output: str) -> str:
    """What it said besides its rows, on one line."""
    return " ".join(line.strip() for line in output.splitlines() if line.strip() and not parse(line))[:400]
