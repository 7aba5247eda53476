"""From a file as people really have it to clean UTF-8."""

import codecs
import re
from typing import NamedTuple

from gpuscale.model.errors import InputError

MAX_YAML_DEPTH = 128
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_NOTICE = rb"(?:Warning|WARNING|warning):[ ]|[IWEF][0-9]{4} [0-9:.]{8}|No resources found"
_ERROR = rb"[Ee]rror:[ ]|Error from server"
_CHATTER = re.compile(
    rb"[\r\n]*+(?:%s|%s|To learn more, consult |Cluster info dumped|```" % (_NOTICE, _ERROR)
    + rb"|(?:\S{0,80}[$>%] )?(?:kubectl|oc|helm|gcloud) )[^\n]*\n?"
)
_PACKINGS = ((b"\xfd7zXZ", "xz"), (b"BZh", "bzip2"), (b"\x28\xb5\x2f\xfd", "zstd"), (b"7z\xbc\xaf", "7-Zip"))
_LOGS_START, _LOGS_END = b"==== START logs for ", b"==== END logs for "
_EDGE = 1 << 16


class Text(NamedTuple):
    data: bytes
    errors: tuple[str, ...] = ()
    """The errors that kubectl printed around its output."""


def clean(data: bytes, name: str) -> Text:
    """Lines that are dropped leave blank ones behind, so line numbers hold."""
    data = _as_utf8(data, name)
    if b"\x1b[" in data[:_EDGE]:
        data = re.sub(rb"\x1b\[[0-9;]*m", b"", data)
    return _without_chatter(data)


def _as_utf8(data: bytes, name: str) -> bytes:
    if packing := next((packing for mark, packing in _PACKINGS if data.startswith(mark)), ""):
        raise InputError(f"{name}: it is compressed with {packing}; unpack it, or use gzip or zip")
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


def _without_chatter(data: bytes) -> Text:
    """Drop what kubectl and the shell print around the output. Only the edges are read, since a dump is large."""
    start = 0
    while start < _EDGE and (found := _CHATTER.match(data, start)):
        start = found.end()
    end = len(data)
    while end > max(start, len(data) - _EDGE):
        line = data.rfind(b"\n", start, end - 1) + 1
        if line <= start or not (_CHATTER.match(data, line, end) or data[line:end].isspace()):
            break
        end = line
    if not start and not data[end:].strip():
        return Text(data)
    errors = _errors_in(data[:start] + b"\n" + data[end:])
    return Text(b"\n" * data.count(b"\n", 0, start) + data[start:end], errors)


def _errors_in(data: bytes) -> tuple[str, ...]:
    return tuple(line.decode(errors="replace") for line in re.findall(rb"(?m)^(?:%s)[^\r\n]{0,300}" % _ERROR, data))


def without_interludes(data: bytes) -> bytes:
    """Drop the notices between the outputs of several commands, and the logs in `kubectl cluster-info dump`."""
    if _LOGS_START in data:
        first, *parts = data.split(b"\n" + _LOGS_START)
        data = b"\n".join([first, *(part.partition(_LOGS_END)[2].partition(b"\n")[2] for part in parts)])
    return re.sub(rb"\n(?:%s)[^\r\n]*" % _NOTICE, b"\n", data)


def complaint_about(data: bytes) -> str:
    """What the text is, where it is plainly something other than Kubernetes objects."""
    head = data[:4096].lstrip()
    if re.match(rb"Name:\s+\S", head):
        return "it is the output of `kubectl describe`; use `kubectl get ... -o yaml` or `gpuscale snapshot`"
    if re.match(rb"(NAMESPACE|NAME|LAST SEEN) {2,}[A-Z]", head):
        return "it is a table from `kubectl get`; add `-o yaml`, or use `gpuscale snapshot`"
    if head.startswith((b"//", b"/*")):
        return "it begins with a comment, and JSON has no comments"
    if head.startswith(b"<") and not head.startswith(b"<<"):
        return "it is HTML or XML, not JSON or YAML"
    if re.search(rb"(?m)^[^#\n]*\{\{-? *(\.Values|\.Release|include|if|range|toYaml)\b", data[:_EDGE]):
        return "it is a Helm template; render it with `helm template` first"
    if _LOGS_START not in data and (errors := _errors_in(data)):
        return f"a command failed while it was written: {errors[0]}"
    return ""
