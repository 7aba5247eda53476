"""Which version of a resource the server has."""

from collections.abc import Sequence

from gpuscale.kube.client import ApiError, Client, path_of


class Discovery:
    """Remembers its answers. Make a new one to see kinds that were installed since."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._versions: dict[str, list[str]] | None = None
        self._resources: dict[str, set[str]] = {}

    def api_version(self, group: str, plural: str, wanted: Sequence[str]) -> str | None:
        """The first of the wanted versions that serves the resource, as `group/version`."""
        if not group:
            return "v1"
        if self._versions is None:
            groups = self._client.get("/apis").get("groups") or ()
            self._versions = {each["name"]: [version["version"] for version in each["versions"]] for each in groups}
        for api_version in (f"{group}/{version}" for version in wanted if version in self._versions.get(group, ())):
            if api_version not in self._resources:
                listing = self._client.find(f"/apis/{api_version}") or {}
                self._resources[api_version] = {resource["name"] for resource in listing.get("resources") or ()}
            if plural in self._resources[api_version]:
                return api_version
        return None

    def ask_directly(self, group: str, plural: str, wanted: Sequence[str], *, seen: bool = False) -> str | None:
        """For a resource that discovery does not show, as that of a server that is starting may not.

        Such a server answers 503, not 404, for a path that it does not know yet. RBAC is checked before the path, so
        a 403 says nothing: discovery is then believed, unless the resource has been `seen` before.
        """
        for api_version in (f"{group}/{version}" for version in wanted):
            try:
                self._client.read("GET", path_of(api_version, plural), query={"limit": "1"})
            except ApiError as error:
                if error.status != 404 and (error.status != 403 or seen):
                    raise
            else:
                return api_version
        return None
