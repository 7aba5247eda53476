"""Numbers, lengths of time, sizes and dates as people write them. Each reader fails with ValueError."""

import re
from datetime import UTC, datetime, timedelta, timezone

Units = dict[str, float]
SECONDS: Units = {
    name: seconds
    for names, seconds in (
        ("ms millis milliseconds", 0.001),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", 86400),
    )
    for name in names.split()
}
BYTES: Units = {"b": 1.0, "bytes": 1.0} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("", 1000), ("b", 1000), ("i", 1024), ("ib", 1024))
}
CORES = {"m": 0.001, "milli": 0.001, "millicores": 0.001} | dict.fromkeys(("core", "cores", "vcpu", "vcpus"), 1.0)

_LARGEST = 1e15
_PLAIN = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,3})?")
_GROUPED = re.compile(r"([+-]?[1-9][0-9]{0,2}(?:([,.' ’])[0-9]{3})(?:\2[0-9]{3})*)(?:(?!\2)[.,]([0-9]+))?")  # noqa: RUF001
_WITH_UNIT = re.compile(r"(.*?[0-9.]) ?([a-z]*)")
_PART = re.compile(r"([0-9][0-9.,]*) ?([a-z]+),? ?")
_CLOCK = re.compile(r"(?:([0-9]{1,5})(?:-| days?,? ))?([0-9]{1,6}):([0-5][0-9])(?::([0-5][0-9](?:\.[0-9]+)?))?")
_STAMP = re.compile(
    r"(?P<date>.*?)(?:(?:^|,? |t| at )(?P<h>[0-9]{1,2}):(?P<m>[0-9]{2})(?::(?P<s>[0-9]{2}(?:[.,][0-9]+)?))?"
    r" ?(?P<half>[ap]m)? ?(?P<utc>z|utc|gmt)?(?:(?P<sign>[+-])(?P<zh>[0-9]{2}):?(?P<zm>[0-9]{2})?)?(?: utc)?)?"
)
_NAMED_MONTHS = [
    form.replace("%b", month)
    for form in ("%d %b %Y", "%d %b %y", "%b %d %Y", "%a %b %d %Y", "%a %d %b %Y", "%A %b %d %Y", "%A %d %b %Y")
    for month in ("%b", "%B")
]


def number(text: str, *, commas: bool) -> float:
    """`commas` says that they part the file's columns, as they do only where the decimal mark is a point."""
    plain = text.replace("\u2212", "-")
    if grouped := _GROUPED.fullmatch(plain):
        whole, mark, fraction = grouped.groups()
        lone = mark in ".," and whole.count(mark) == 1 and not fraction
        if lone and not commas:
            forms = whole.replace(mark, ""), f"{whole.replace(mark, '.')}0"
            raise ValueError(f"{text!r} may have a thousands mark or a decimal mark; write {forms[0]} or {forms[1]}")
        if not (lone and mark == "."):
            plain = f"{whole.replace(mark, '')}.{fraction or 0}"
    plain = plain.replace(",", ".")
    if not _PLAIN.fullmatch(plain) or abs(float(plain)) > _LARGEST:
        raise ValueError(f"{text[:80]!r} is not a number")
    return float(plain)


def measure(text: str, units: Units, unit: float | None, *, commas: bool) -> float:
    """A number with one of `units`, or a bare one in `unit`, the header's. It is never negative."""
    found = _WITH_UNIT.fullmatch(text.lower())
    if found is None or (found[2] and found[2] not in units):
        raise ValueError(f"{text[:80]!r} is not a number" + (" with a known unit" if found and units else ""))
    amount, scale = number(found[1], commas=commas), units[found[2]] if found[2] else unit
    if amount < 0:
        raise ValueError(f"{text!r} is negative")
    if amount and scale is None:
        raise ValueError(f"{text!r} has no unit; write {text}Gi, or head the column `memory (GiB)`")
    return amount * (scale or 0)


def length_of_time(text: str, unit: float | None, *, commas: bool, of_day: bool = False) -> float:
    """Seconds, from 90, 1h30m, 90 min, 1:30:00 or Slurm's 2-01:30:00. A time `of_day` may be 9:30."""
    text = text.lower()
    if clock := _CLOCK.fullmatch(text):
        days, hours, minutes, seconds = clock.groups()
        if not (seconds or days or of_day):
            raise ValueError(f"{text!r} may be hours or minutes; write {text}:00 or 0:{text.zfill(5)}")
        return int(days or 0) * 86400 + int(hours) * 3600 + int(minutes) * 60 + float(seconds or 0)
    parts = _PART.findall(text)
    if len(parts) > 1 and not _PART.sub("", text):
        return sum(measure(amount + name, SECONDS, None, commas=commas) for amount, name in parts)
    return measure(text, SECONDS, unit or 1, commas=commas)


def is_date(text: str) -> bool:
    return bool(re.match(r"(?i)[0-9]{1,4}([-/.])[0-9]{1,2}\1[0-9]{1,4}(?![0-9])(?!\.[0-9])|[0-9]{8}T", text)) or bool(
        re.search(r"(?i)(?<![a-z])(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[ .,-]+[0-9]", text)
    )


def date(text: str, *, day_first: bool) -> datetime:
    """It has a zone only if the text gives one."""
    try:
        if re.match(r"[0-9]{8}T", text):
            return datetime.fromisoformat(text)
        if (found := _STAMP.fullmatch(text.lower())) is None:
            raise ValueError
        hour = int(found["h"] or 0)
        if found["half"]:
            hour = hour % 12 + 12 * (found["half"] == "pm")
        day = _day(found["date"], day_first).replace(hour=hour, minute=int(found["m"] or 0))
        day += timedelta(seconds=float((found["s"] or "0").replace(",", ".")))
        if found["sign"]:
            offset = timedelta(hours=int(found["zh"]), minutes=int(found["zm"] or 0))
            return day.replace(tzinfo=timezone(offset if found["sign"] == "+" else -offset))
        return day.replace(tzinfo=UTC) if found["utc"] else day
    except (ValueError, OverflowError):
        raise ValueError(f"{text[:80]!r} is not a date such as 2026-03-14 09:30:00") from None


def _day(text: str, day_first: bool) -> datetime:
    words = " ".join(re.split(r"[-/., ]+", text)).strip()
    if re.match(r"[0-9]{4} ", words):
        forms = ["%Y %m %d"]
    elif re.search(r"[a-z]", words):
        forms = _NAMED_MONTHS
    else:
        order = "%d %m" if day_first or "." in text else "%m %d"
        forms = [f"{order} %Y", f"{order} %y"]
    for form in forms:
        try:
            return datetime.strptime(words, form)
        except ValueError:
            continue
    raise ValueError
