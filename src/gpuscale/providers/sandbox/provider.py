"""The sandbox's cloud: a group's machines are entries in a ConfigMap."""

import time
from collections.abc import Callable

import msgspec

from gpuscale.kube.client import ApiError, Client, path_of
from gpuscale.model.codec import Json
from gpuscale.model.config import NodeGroup, NodeTemplate, SandboxProvider
from gpuscale.model.machines import Failure, GroupReport, Machine
from gpuscale.model.nodes import Node
from gpuscale.providers.failures import BY_STATUS
from gpuscale.providers.interface import ProviderError

SCHEME = "sandbox://"
_CONFLICTS = 5


class _Books(msgspec.Struct):
    target: int = 0
    made: int = 0
    machines: dict[str, float] = {}
    """Each machine's name, and when it was asked for."""


def is_sandbox_node(node: Node) -> bool:
    return node.spec.provider_id.startswith(SCHEME)


def settings_of(group: NodeGroup) -> SandboxProvider | None:
    return group.spec.provider.sandbox if group.spec.provider else None


class Sandbox:
    def __init__(self, client: Client, namespace: str, group: NodeGroup) -> None:
        self._client = client
        self._group = group
        self._stock = (settings_of(group) or SandboxProvider()).stock
        self._prefix = f"{SCHEME}{group.name}/"
        self._namespace = namespace
        self._name = f"gpuscale-sandbox-{group.name}"

    def report(self) -> GroupReport:
        books, _ = self._read()
        machines = tuple(Machine(self._prefix + name, "running", asked) for name, asked in books.machines.items())
        failure = None
        if books.target > len(machines):
            failure = Failure("stock-out", f"the sandbox has only {len(machines)} of {books.target} machines in stock")
        return GroupReport(books.target, machines, failure)

    def grow(self, target: int) -> None:
        def change(books: _Books) -> None:
            books.target = max(books.target, target)
            while len(books.machines) < (books.target if self._stock is None else min(books.target, self._stock)):
                books.machines[f"{self._group.name[:52]}-{books.made}"] = time.time()
                books.made += 1

        self._update(change)

    def delete(self, provider_id: str) -> None:
        def change(books: _Books) -> None:
            name = provider_id.removeprefix(self._prefix)
            if provider_id.startswith(self._prefix) and name in books.machines:
                del books.machines[name]
                books.target -= 1

        self._update(change)

    def take_back(self) -> None:
        self._update(lambda books: setattr(books, "target", len(books.machines)))

    def template(self) -> NodeTemplate | None:
        return None

    def _read(self) -> tuple[_Books, Json | None]:
        try:
            stored = self._client.find(path_of("v1", "configmaps", self._name, self._namespace))
            return msgspec.json.decode(stored["data"]["machines"], type=_Books) if stored else _Books(), stored
        except ApiError as error:
            raise _typed(error) from None
        except (KeyError, msgspec.DecodeError) as error:
            raise ProviderError(
                f"ConfigMap {self._namespace}/{self._name}: data.machines is damaged: {error}"
            ) from None

    def _update(self, change: Callable[[_Books], None]) -> None:
        for attempt in range(1, _CONFLICTS + 1):
            books, stored = self._read()
            change(books)
            data = {"machines": msgspec.json.encode(books).decode()}
            try:
                if stored:
                    meta = {"resourceVersion": stored["metadata"]["resourceVersion"]}
                    self._client.patch(
                        path_of("v1", "configmaps", self._name, self._namespace), {"metadata": meta, "data": data}
                    )
                else:
                    body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": self._name}, "data": data}
                    self._client.create(path_of("v1", "configmaps", namespace=self._namespace), body)
                return
            except ApiError as error:
                if error.status != 409 or attempt == _CONFLICTS:
                    raise _typed(error) from None


def _typed(error: ApiError) -> ProviderError:
    return BY_STATUS.get(error.status, ProviderError)(str(error))
