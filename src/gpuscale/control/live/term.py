"""What a replica does from winning the lease until losing it."""

from collections.abc import Callable

from gpuscale.clusterstate.state import GroupInfo
from gpuscale.control.actions import Record
from gpuscale.control.autoscaler import Autoscaler, Step
from gpuscale.control.fencing import Fence, FencedProvider
from gpuscale.control.live.api_actions import ApiActions
from gpuscale.control.live.leader_election import LeaderElection
from gpuscale.control.live.status import StatusWriter
from gpuscale.control.threads import Threads
from gpuscale.kube.client import ApiError
from gpuscale.model.config import NodeGroup, StatusRecord
from gpuscale.model.errors import ClusterError
from gpuscale.model.kinds import KIND_OF
from gpuscale.model.snapshot import Snapshot
from gpuscale.providers.interface import Provider
from gpuscale.providers.registry import Connections
from gpuscale.sources.live import list_kind, store
from gpuscale.sources.overlay import recall_statuses


class Term:
    """It starts from what the cluster holds, since another replica may have led meanwhile.

    Every write passes its fence, so a dry run cannot make one, nor can a call that has outlasted the lease.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        connections: Connections,
        election: LeaderElection | None,
        make_provider: Callable[[NodeGroup, Connections], Provider],
        record: Record,
        threads: Threads,
        find_other_autoscaler: Callable[[GroupInfo], str],
    ) -> None:
        """With no leadership, it is a dry run."""
        self._election = election
        self._number = election.term if election else 0
        self._connections = connections
        self._make_provider = make_provider
        self.client = connections.cluster.fenced(self.check_may_write)
        from_files = {name for struct, name in snapshot.origins if struct is NodeGroup}
        if from_files:
            self._recall_statuses(snapshot)
        self._statuses = StatusWriter(self.client, connections.namespace, from_files)
        self.autoscaler = Autoscaler(
            snapshot,
            ApiActions(self.client),
            self._provider,
            record,
            dry_run=election is None,
            threads=threads,
            find_other_autoscaler=find_other_autoscaler,
            save_status=self._statuses.write_ahead,
        )

    @property
    def is_over(self) -> bool:
        return self._election is not None and self._election.term != self._number

    def check_may_write(self) -> None:
        if self._election is None:
            raise ClusterError("this is a dry run")
        if not self._election.leading or self.is_over:
            raise ClusterError("this replica does not hold the lease")

    def save(self, step: Step, now: float) -> None:
        if self._election:
            self._statuses.write(self.autoscaler, step.state, now)

    def _recall_statuses(self, snapshot: Snapshot) -> None:
        try:
            for record in list_kind(self.client, KIND_OF[StatusRecord], "v1", self._connections.namespace)[0]:
                store(snapshot, record)
        except ApiError as error:
            if error.status != 403 or self._election:
                raise
        recall_statuses(snapshot)

    def _provider(self, group: NodeGroup, still_wanted: Fence) -> Provider:
        def fence() -> None:
            self.check_may_write()
            still_wanted()

        plain = self._connections
        fenced = Connections(plain.cluster.fenced(fence), plain.management.fenced(fence), plain.namespace, fence)
        # The built-in providers check again before each request. A plugin can be checked only before each call.
        return FencedProvider(self._make_provider(group, fenced), fence)
