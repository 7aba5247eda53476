"""Reads the files that `lint` is given, keeping the line of every field."""

from collections.abc import Iterator, Sequence

from gpuscale.cli.output import warn
from gpuscale.lint.findings import Manifest, mapping
from gpuscale.model.errors import InputError
from gpuscale.model.kinds import find_kind
from gpuscale.model.pod_sets.readers import has_reader
from gpuscale.sources.documents import Document, NotObjectsError, documents_in, split
from gpuscale.sources.files import File, files_at
from gpuscale.sources.text import clean
from gpuscale.sources.yaml_fallback import load_carefully


def read_manifests(paths: Sequence[str], namespace: str) -> list[Manifest]:
    manifests = []
    for path in dict.fromkeys(paths):
        found = [manifest for file in files_at(path) for manifest in _manifests_in(file, namespace)]
        if not found:
            raise InputError(f"{'standard input' if path == '-' else path}: it holds no Kubernetes objects")
        manifests += found
    return manifests


def _manifests_in(file: File, namespace: str) -> Iterator[Manifest]:
    try:
        documents = _documents(clean(file.read(), file.name).data, file.name)
    except NotObjectsError as error:
        if not file.member:
            raise
        warn(f"skipped {error}")
        return
    for document in documents:
        data = document.plain()
        meta, kind = mapping(data, "metadata"), find_kind(document.api_version, document.kind)
        namespaced = kind.namespaced if kind else has_reader(document.api_version, document.kind)
        names = (meta.get("namespace") or namespace * namespaced, meta.get("name") or meta.get("generateName"))
        label = "/".join(str(part) for part in (document.kind, *names) if part)
        yield Manifest(document.api_version, document.kind, data, file.name, label)


def _documents(data: bytes, name: str) -> list[Document]:
    try:
        return [each for value in load_carefully(data.decode(), name) for each in split(value, name)]
    except InputError:
        # The general reader takes JSON that is not YAML, though with no lines, and says better what else this is.
        return list(documents_in(data, name))
