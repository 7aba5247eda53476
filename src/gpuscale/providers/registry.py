"""From a NodeGroup to its provider. Each is imported only when a group asks for it, since the SDKs are extras."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from gpuscale.kube.client import Client
from gpuscale.model.config import NodeGroup
from gpuscale.model.wording import listed
from gpuscale.providers.interface import Provider, ProviderError

PLUGINS = "gpuscale.providers"
"""The entry point group. Each entry is a callable that takes the NodeGroup and returns its Provider."""


@dataclass
class Connections:
    cluster: Client
    management: Client
    """Where Cluster API's objects are. Often the cluster itself."""
    namespace: str
    """The controller's own."""
    fence: Callable[[], None] = lambda: None
    """Raises to forbid a write. The two clients must be fenced already; the clouds' SDKs are given this."""


def make_provider(group: NodeGroup, connections: Connections) -> Provider:
    """Fails only with ProviderError. The built-in providers make no request until they are first used."""
    spec = group.spec.provider
    if spec and spec.sandbox:
        from gpuscale.providers.sandbox.provider import Sandbox

        return Sandbox(connections.cluster, connections.namespace, group)
    if spec and spec.cluster_api:
        from gpuscale.providers.cluster_api.provider import ClusterApi

        return ClusterApi(connections.management, spec.cluster_api)
    if spec and spec.aws:
        with needing_extra("aws"):
            from gpuscale.providers.aws.provider import AutoScalingGroup

        return AutoScalingGroup(spec.aws, connections.fence)
    if spec and spec.gke:
        with needing_extra("gke"):
            from gpuscale.providers.gke.provider import InstanceGroup

        return InstanceGroup(spec.gke, connections.fence)
    if spec and spec.plugin:
        return _from_plugin(spec.plugin.name, group)
    raise ProviderError("spec.provider is not set; give one of sandbox, clusterAPI, aws, gke and plugin")


@contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise ProviderError(f"the {extra} provider needs the extra gpuscale[{extra}] installed ({error})") from None


def _from_plugin(name: str, group: NodeGroup) -> Provider:
    from importlib.metadata import entry_points

    installed = entry_points(group=PLUGINS)
    if name not in installed.names:
        known = listed(sorted(installed.names), 10) or "none"
        raise ProviderError(f"no installed package has an entry point {name} in {PLUGINS} (installed: {known})")
    try:
        provider: Provider = installed[name].load()(group)
    except ProviderError:
        raise
    except Exception as error:  # someone else's code must disable only its own group
        raise ProviderError(f"the plugin {name} failed to start: {type(error).__name__}: {error}") from None
    return provider
