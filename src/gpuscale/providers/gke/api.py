"""The SDK's clients, with short time-outs and its errors turned into ours."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import quote, urlsplit

import google.auth
from google.api_core.exceptions import GoogleAPICallError, GoogleAPIError, from_http_response
from google.auth.exceptions import DefaultCredentialsError, GoogleAuthError, RefreshError
from google.auth.transport.requests import AuthorizedSession
from google.cloud import compute_v1 as compute
from google.protobuf.json_format import ParseError  # type: ignore[import-untyped]

from gpuscale.model.codec import Json
from gpuscale.model.config import GkeProvider
from gpuscale.providers.failures import error_from, pass_fence
from gpuscale.providers.interface import PermissionDeniedError, ProviderError

COMPUTE = "https://compute.googleapis.com"
CONTAINER = "https://container.googleapis.com"
BRIEF: dict[str, Any] = {"timeout": 15, "retry": None}
"""For every call. Left alone, the SDK waits and retries for ten minutes."""
_Client = TypeVar("_Client")


def words_of(error: GoogleAPICallError) -> str:
    """The SDK puts the method and URL before the server's words."""
    request, _, words = str(error.message).partition(": ")
    return words if "://" in request else str(error.message)


@contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except GoogleAPICallError as error:
        raise error_from(words_of(error), int(error.code or 0)) from None
    except (DefaultCredentialsError, RefreshError) as error:
        raise PermissionDeniedError(f"no usable Google credentials: {error}") from None
    except (GoogleAPIError, GoogleAuthError, OSError, ParseError) as error:
        raise ProviderError(f"no answer from Google Cloud: {error}") from None


class Google:
    """Clients are made on first use, which belongs inside `translated`."""

    def __init__(self, fence: Callable[[], None] = lambda: None) -> None:
        self._fence = fence

    def _client(self, make: Callable[..., _Client]) -> _Client:
        """The fence is on the HTTP session: above it, a token can be slow to come, and a 401 is sent again."""
        client = make(**self._settings)
        session = client.transport._session  # type: ignore[attr-defined]
        send = session.send

        def fenced_send(request: Any, **options: Any) -> Any:
            # The one read that is a POST.
            if request.method != "GET" and not urlsplit(request.url).path.endswith("/listManagedInstances"):
                pass_fence(self._fence)
            return send(request, **options)

        session.send = fenced_send
        return client

    @cached_property
    def _settings(self) -> dict[str, Any]:
        credentials, _ = google.auth.default(["https://www.googleapis.com/auth/cloud-platform"])
        return {"credentials": credentials, "client_options": {"api_endpoint": COMPUTE}}

    @cached_property
    def groups(self) -> compute.InstanceGroupManagersClient:
        return self._client(compute.InstanceGroupManagersClient)

    @cached_property
    def operations(self) -> compute.ZoneOperationsClient:
        return self._client(compute.ZoneOperationsClient)

    @cached_property
    def machine_types(self) -> compute.MachineTypesClient:
        return self._client(compute.MachineTypesClient)

    def instance_properties(self, group: compute.InstanceGroupManager) -> compute.InstanceProperties:
        """Its template can be regional or global."""
        project, scope, *rest = group.instance_template.partition("projects/")[2].split("/")
        if scope == "regions":
            regional = self._client(compute.RegionInstanceTemplatesClient)
            return regional.get(project=project, region=rest[0], instance_template=rest[-1], **BRIEF).properties
        templates = self._client(compute.InstanceTemplatesClient)
        return templates.get(project=project, instance_template=rest[-1], **BRIEF).properties

    def node_pools(self, project: str, location: str, cluster: str) -> list[Json]:
        """The one call to GKE's own API, which does not earn a second SDK."""
        project, location, cluster = (quote(part, safe="") for part in (project, location, cluster))
        url = f"{CONTAINER}/v1/projects/{project}/locations/{location}/clusters/{cluster}/nodePools"
        with AuthorizedSession(self._settings["credentials"]) as session:  # type: ignore[no-untyped-call]
            response = session.get(url, timeout=BRIEF["timeout"])
        if not response.ok:
            raise from_http_response(response)  # type: ignore[no-untyped-call]
        return list(response.json().get("nodePools", ()))

    def node_pool(self, spec: GkeProvider, metadata: dict[str, str]) -> Json:
        """The instance group's, given its template's metadata. Empty if it is in none."""
        if "cluster-name" not in metadata:
            return {}
        pools = self.node_pools(spec.project, metadata.get("cluster-location", spec.zone), metadata["cluster-name"])
        return next((pool for pool in pools if (spec.zone, spec.instance_group) in groups_of(pool)), {})


def metadata_of(properties: compute.InstanceProperties) -> dict[str, str]:
    return {item.key: item.value for item in properties.metadata.items}


def groups_of(node_pool: Json) -> list[tuple[str, str]]:
    """The zone and name of each of its instance groups."""
    return [(parts[-3], parts[-1]) for url in node_pool.get("instanceGroupUrls", ()) if (parts := url.split("/"))]
