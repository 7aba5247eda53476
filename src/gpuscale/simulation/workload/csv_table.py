"""Finds the table in a CSV file: its encoding, separator, header and rows."""

import csv
import io
import re
from collections.abc import Iterator
from typing import NamedTuple

from gpuscale.model.errors import InputError
from gpuscale.simulation.workload.csv_values import BYTES, CORES, SECONDS
from gpuscale.sources.text import clean

_NAMES = {
    "name": "name job jobname pod podname",
    "id": "id jobid",
    "arrival": "arrival arrivaltime arrived submit submitted submittime submittedat submissiontime created "
    "createdat creationtime",
    "start": "start starttime started startedat scheduledtime",
    "end": "end endtime ended endedat finish finishtime finished finishedat deletiontime",
    "duration": "duration runtime elapsed elapsedraw",
    "cpu": "cpu cpus cores cpucores vcpu vcpus ncpus numcpu numcpus reqcpus alloccpus",
    "memory": "memory mem ram reqmem",
    "gpus": "gpus gpu numgpu numgpus ngpus gpucount gpunum",
    "gpu_milli": "gpumilli",
    "gpu_model": "gpumodel gputype gpuspec",
    "pods": "pods replicas",
    "priority": "priority",
    "node_group": "nodegroup",
}
_FIELDS = {name: field for field, names in _NAMES.items() for name in names.split()}
_UNITS = {"cpu": CORES, "memory": BYTES} | dict.fromkeys(("arrival", "start", "end", "duration"), SECONDS)
_SEPARATORS = ",;\t|"
_TITLE_ROWS = 50


class Column(NamedTuple):
    place: int
    heading: str
    unit: float | None


class Row(NamedTuple):
    line: int
    cells: list[str]


class Table(NamedTuple):
    columns: dict[str, Column]
    """By field."""
    ignored: list[str]
    width: int
    rows: list[Row]
    commas: bool


def read_table(data: bytes, name: str) -> Table:
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{name}: it is a spreadsheet or an archive; save the sheet as CSV")
    try:
        text = clean(data, name).data.decode().rstrip("\x1a")
    except InputError as error:
        raise InputError(str(error).replace("JSON or YAML", "CSV")) from None
    known, line, separator = max(
        ((*_likeliest_header(text, separator), separator) for separator in _SEPARATORS), key=lambda found: found[0]
    )
    if known < 2:
        raise InputError(
            f"{name}: no header was found; a line must name the columns, such as name,arrival,duration,gpus"
        )
    header, *rows = (row for row in _rows(text, separator, name) if row.line >= line)
    columns: dict[str, Column] = {}
    ignored = []
    for place, heading in enumerate(header.cells):
        field, unit = _field(heading)
        if field in columns:
            raise InputError(
                f"{name}, line {line}: columns {columns[field].heading!r} and {heading!r} both give {field}"
            )
        if field:
            columns[field] = Column(place, heading, unit)
        elif heading:
            ignored.append(heading)
    body = [row for row in rows if row.cells != header.cells and not _is_filler(row.cells)]
    return Table(columns, ignored, len(header.cells), body, separator == ",")


def _rows(text: str, separator: str, name: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            tidy = [" ".join(re.sub(r"[\u200b\u200e\u200f\u2060]", "", cell).split()) for cell in cells]
            # Spreadsheets keep a value as text with ="..." or a leading apostrophe.
            yield Row(line, [re.sub(r"""^(?:="(.*)"|'(.*?)'?)$""", r"\1\2", cell) for cell in tidy])
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{name}, line {line}: it is not valid CSV: {error}") from None


def _likeliest_header(text: str, separator: str) -> tuple[int, int]:
    """How many fields it names, and its line."""
    best = 0, 0
    try:
        for _, row in zip(range(_TITLE_ROWS), _rows(text, separator, ""), strict=False):
            known = len({_field(cell)[0] for cell in row.cells} - {""})
            best = (known, row.line) if known > best[0] else best
    except InputError:
        pass  # it may be the wrong separator; with the right one, the fault is met again
    return best


def _field(heading: str) -> tuple[str, float | None]:
    """The field that a heading names, and the unit that it gives, as in `Memory (GiB)` or `cpu_milli`."""
    words = re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", heading[:100]).lower())
    if field := _FIELDS.get("".join(words)):
        return field, None
    field = _FIELDS.get("".join(word for word in words[:-1] if word != "in"), "")
    if field in _UNITS and words[-1] in _UNITS[field]:
        return field, _UNITS[field][words[-1]]
    return (field, None) if field in ("arrival", "start", "end") and words[-1] == "utc" else ("", None)


def _is_filler(cells: list[str]) -> bool:
    """A blank line, a rule under the header, or a comment."""
    comment = bool(cells) and (cells[0].startswith("# ") or (cells[0].startswith("#") and not any(cells[1:])))
    return comment or not "".join(cells).strip("-=+: ")
