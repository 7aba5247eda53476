"""From a file as people really have it to clean UTF-8."""

import codecs
import re
from typing import NamedTuple

from gpuscale.model.errors import InputError

_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_CHATTER = re.compile(
    rb"(?:(?:Warning|WARNING|warning|error|Error):[ ]|Error from server|[IWEF][0-9]{4} [0-9:.]{8}|No resources found"
    rb"|To learn more, consult |Cluster info dumped|(?:\S{0,80}[$>%] )?(?:kubectl|oc|helm|gcloud) |```)[^\n]*\n?"
)
_LOGS_START, _LOGS_END = b"==== START logs for ", b"==== END logs for "
_FORBIDDEN = re.compile(rb"Error from server \(Forbidden\): ([a-z0-9.-]+) is forbidden")
_EDGE = 1 << 16


class Text(NamedTuple):
    data: bytes
    forbidden: tuple[str, ...] = ()
    """The resources that kubectl, in the same output, said it could not list."""


def clean(data: bytes, name: str) -> Text:
    """Lines that are dropped leave blank ones behind, so line numbers hold."""
    data = _as_utf8(data, name)
    forbidden = tuple(found.decode() for edge in (data[:_EDGE], data[-_EDGE:]) for found in _FORBIDDEN.findall(edge))
    if b"\x1b[" in data[:_EDGE]:
        data = re.sub(rb"\x1b\[[0-9;]*m", b"", data)
    return Text(_without_chatter(data), forbidden)


def _as_utf8(data: bytes, name: str) -> bytes:
    encoding = next((encoding for mark, encoding in _BOMS if data.startswith(mark)), "")
    if not encoding and len(data) > 3 and b"\0" in data[:2] and b"\0" in data[2:4]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        if encoding:
            return data.decode(encoding).replace("\ufeff", "").encode()
        if b"\0" in data[:1024]:
            raise InputError(f"{name}: it is a binary file, not JSON or YAML")
        if not data.isascii():
            data.decode()
            return data.replace(codecs.BOM_UTF8, b"")
    except UnicodeError:
        if encoding:
            raise InputError(f"{name}: it is cut off or damaged: it begins as {encoding} text, but is not") from None
        return data.decode("cp1252", errors="replace").encode()  # as Windows editors save
    return data


def _without_chatter(data: bytes) -> bytes:
    """Drop what kubectl and the shell print around the output."""
    start = 0
    while found := _CHATTER.match(data, _skip_blank(data, start)):
        start = found.end()
    end = len(data)
    while end > start:
        line = data.rfind(b"\n", start, end - 1) + 1
        if line <= start or (data[line : min(end, line + 80)].strip() and not _CHATTER.match(data, line)):
            break
        end = line
    if not start and not data[end:].strip():
        return data
    return b"\n" * data.count(b"\n", 0, start) + data[start:end]


def _skip_blank(data: bytes, at: int) -> int:
    while data[at : at + 1] in (b"\n", b"\r"):
        at += 1
    return at


def without_logs(data: bytes) -> bytes:
    """`kubectl cluster-info dump` puts container logs between its lists."""
    if _LOGS_START not in data:
        return data
    first, *parts = data.split(b"\n" + _LOGS_START)
    return b"\n".join([first, *(part.partition(_LOGS_END)[2].partition(b"\n")[2] for part in parts)])


def complaint_about(data: bytes) -> str:
    """What the text is, where it is plainly something other than Kubernetes objects."""
    head = data[:4096].lstrip()
    if re.match(rb"Name:\s+\S", head):
        return "it is the output of `kubectl describe`; use `kubectl get ... -o yaml` or `gpuscale snapshot`"
    if re.match(rb"(NAMESPACE|NAME|LAST SEEN) {2,}[A-Z]", head):
        return "it is a table from `kubectl get`; add `-o yaml`, or use `gpuscale snapshot`"
    if head.startswith(b"<"):
        return "it is HTML or XML, not JSON or YAML"
    if re.search(rb"(?m)^[^#\n]*\{\{-? *(\.Values|\.Release|include|if|range|toYaml)\b", data[:_EDGE]):
        return "it is a Helm template; render it with `helm template` first"
    return ""
