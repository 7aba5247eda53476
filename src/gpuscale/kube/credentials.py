"""Where the API server is and how to prove who we are. The official client reads the configuration."""

import logging
import os
import threading
from pathlib import Path
from typing import Any

import urllib3

from gpuscale.model.errors import ClusterError, InputError

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_CONNECTIONS = 64  # each watch holds one


class _Complaints(logging.Handler):
    """The official client only logs a failed credential plugin, and then sends requests with no credentials."""

    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self.thread = threading.get_ident()
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if record.name == "root" and record.thread == self.thread:
            self.messages.append(record.getMessage())

    def __enter__(self) -> None:
        logging.getLogger().addHandler(self)

    def __exit__(self, *_: object) -> None:
        logging.getLogger().removeHandler(self)
        if self.messages:
            raise ClusterError(f"the kubeconfig's credential plugin failed: {self.messages[0].strip()}")


class Credentials:
    def __init__(self, kubeconfig: str | None = None, context: str | None = None) -> None:
        self._kubeconfig = kubeconfig or os.environ.get("KUBECONFIG") or ""
        self._context = context
        self._lock = threading.Lock()
        self.namespace = "default"
        self.reload()

    def reload(self) -> None:
        """Read everything again, which also reruns a credential plugin."""
        from kubernetes.client.configuration import Configuration
        from kubernetes.client.rest import RESTClientObject

        with self._lock:
            settings: Any = Configuration()
            with _Complaints():
                self._load(settings)
            settings.connection_pool_maxsize = _CONNECTIONS
            self._settings = settings
            self.server: str = settings.host
            self.pool: urllib3.PoolManager = RESTClientObject(settings).pool_manager

    def headers(self) -> dict[str, str]:
        with self._lock, _Complaints():
            token = self._settings.get_api_key_with_prefix("BearerToken")
        return {"Authorization": token.strip()} if token else {}

    def _load(self, settings: Any) -> None:
        import kubernetes.config

        config: Any = kubernetes.config
        path = self._kubeconfig or os.path.expanduser("~/.kube/config")
        if not any(os.path.exists(part) for part in path.split(os.pathsep)):
            if self._kubeconfig:
                raise InputError(f"{path}: no such kubeconfig")
            if "KUBERNETES_SERVICE_HOST" not in os.environ:
                raise InputError(f"no cluster to read: {path} does not exist. Give --kubeconfig, or a dump with --from")
            try:
                config.load_incluster_config(settings)
                self.namespace = _POD_NAMESPACE.read_text().strip()
            except (config.ConfigException, OSError) as error:
                raise InputError(f"the pod's service account cannot be used: {error}") from None
            return
        try:
            config.load_kube_config(path, self._context, settings, persist_config=False)
            contexts, current = config.list_kube_config_contexts(path) if not self._context else self._contexts(path)
        except Exception as error:  # a malformed kubeconfig surfaces as almost any type
            raise InputError(f"{path}: {' '.join(str(error).split())}") from None
        chosen = next((c for c in contexts if c["name"] == self._context), current)
        self.namespace = chosen["context"].get("namespace") or "default"

    def _contexts(self, path: str) -> tuple[list[Any], Any]:
        """The public listing fails on a kubeconfig with no current context."""
        from kubernetes.config import kube_config

        merged: Any = kube_config.KubeConfigMerger(path).config  # type: ignore[no-untyped-call,unused-ignore]
        return [context.value for context in merged["contexts"]], None
