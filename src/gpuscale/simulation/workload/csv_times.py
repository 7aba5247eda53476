"""When each row of a table of jobs arrives, and how long it runs. Dates can only be read as a whole column."""

from datetime import UTC
from typing import NamedTuple

from gpuscale.simulation.clock import LONGEST
from gpuscale.simulation.workload import csv_values
from gpuscale.simulation.workload.csv_table import Row, Table

_UNIX_TIME = 1e9  # no offset is 31 years
_SERIAL_DAYS = 36_526, 55_000  # 2000 to 2050, as spreadsheets count days
_MOMENTS = ("arrival", "start", "end")


class RowError(Exception):
    def __init__(self, row: Row, heading: str, problem: object) -> None:
        super().__init__(f"line {row.line}" + (f", column {heading}" if heading else "") + f": {problem}")
        self.line = row.line


class Times(NamedTuple):
    arrival: float
    duration: float


def cell(table: Table, row: Row, field: str) -> str:
    column = table.columns.get(field)
    return row.cells[column.place] if column and column.place < len(row.cells) else ""


def read_times(table: Table) -> tuple[dict[int, Times], list[RowError]]:
    """By line, and the rows that cannot be read."""
    month_first = _read(table, day_first=False)
    if not any(_order_is_open(cell(table, row, field)) for row in table.rows for field in _MOMENTS):
        return month_first
    day_first = _read(table, day_first=True)
    if len(month_first[1]) != len(day_first[1]) or month_first[0] == day_first[0]:
        return min(month_first, day_first, key=lambda reading: len(reading[1]))
    row = next(row for row in table.rows if month_first[0].get(row.line) != day_first[0].get(row.line))
    problem = "its dates may be day/month or month/day; write them as 2026-03-14 09:30:00"
    return {}, month_first[1] or [RowError(row, "", problem)]


def _order_is_open(text: str) -> bool:
    return csv_values.is_date(text) and not text[:4].isdigit()


def _read(table: Table, *, day_first: bool) -> tuple[dict[int, Times], list[RowError]]:
    reader = _Reader(table, day_first)
    times, errors = {}, []
    for row in table.rows:
        try:
            times[row.line] = reader.times(row)
        except RowError as error:
            errors.append(error)
    first = min((each.arrival for each in times.values()), default=0)
    last = max((each.arrival for each in times.values()), default=0)
    column = table.columns[reader.arrival]
    if reader.form == "a number" and not column.unit and _SERIAL_DAYS[0] < first <= last < _SERIAL_DAYS[1]:
        problem = f"{first:g} may be a spreadsheet's date; head the column `{column.heading} (s)` or `(days)`"
        errors.append(RowError(table.rows[0], column.heading, problem))
    origin = first if reader.form.startswith("a date") or first > _UNIX_TIME else 0
    for row in table.rows:
        if row.line in times:
            times[row.line] = Times(round(times[row.line].arrival - origin, 3), round(times[row.line].duration, 3))
            if sum(times[row.line]) > LONGEST:
                errors.append(RowError(row, "", "it ends more than 20 years after the start; is a unit wrong?"))
    return times, errors


class _Reader:
    def __init__(self, table: Table, day_first: bool) -> None:
        self._table = table
        self._day_first = day_first
        self.arrival = "arrival" if "arrival" in table.columns else "start"
        self.form = ""
        """How the first moment was written. The others must be comparable with it."""

    def times(self, row: Row) -> Times:
        table = self._table
        arrival = self._moment(row, self.arrival)
        if "end" in table.columns and not cell(table, row, "duration"):
            start = self._moment(row, "start") if cell(table, row, "start") else arrival
            if (duration := self._moment(row, "end") - start) < 0:
                raise RowError(row, table.columns["end"].heading, "it ends before it starts")
            return Times(arrival, duration)
        column = table.columns["duration"]
        try:
            return Times(
                arrival, csv_values.length_of_time(self._text(row, "duration"), column.unit, commas=table.commas)
            )
        except ValueError as error:
            raise RowError(row, column.heading, error) from None

    def _text(self, row: Row, field: str) -> str:
        if text := cell(self._table, row, field):
            return text
        raise ValueError("it is empty")

    def _moment(self, row: Row, field: str) -> float:
        column = self._table.columns[field]
        try:
            text = self._text(row, field)
            if csv_values.is_date(text):
                found = csv_values.date(text, day_first=self._day_first)
                form = "a date with a time zone" if found.tzinfo else "a date with no time zone"
                seconds = (found if found.tzinfo else found.replace(tzinfo=UTC)).timestamp()
            else:
                seconds = csv_values.length_of_time(text, column.unit, commas=self._table.commas, of_day=True)
                form = "a number" if text[-1].isdigit() and ":" not in text else "a length of time"
                if not column.unit and form == "a number" and seconds > 1000 * _UNIX_TIME:
                    raise ValueError(f"{text!r} is too large for seconds; head the column `{column.heading} (ms)`")
            self.form = self.form or form
            if form != self.form and "date" in form + self.form:
                raise ValueError(f"{text!r} is {form}, but the first time in the file is {self.form}")
        except ValueError as error:
            raise RowError(row, column.heading, error) from None
        return seconds
