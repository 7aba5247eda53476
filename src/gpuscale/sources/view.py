"""What watches do to a snapshot. It has no threads or I/O of its own."""

from collections.abc import Callable, Iterable, Sequence

from gpuscale.model.kinds import Kind
from gpuscale.model.meta import Object
from gpuscale.model.snapshot import Snapshot
from gpuscale.sources.live import Unusable, store


class ClusterView:
    """Only a list that succeeds, or a deletion, takes an object out. A failure leaves what was last seen."""

    def __init__(self, kinds: Iterable[Kind]) -> None:
        self.snapshot = Snapshot()
        self._unlisted = {kind.struct for kind in kinds}
        self._ever_listed: set[type[Object]] = set()
        self._pinned: set[tuple[type[Object], str]] = set()
        self.snapshot.stale = dict.fromkeys(self._unlisted, "not listed yet")

    @property
    def listed(self) -> bool:
        """Whether every kind has been read once, or refused."""
        return not self._unlisted

    @property
    def stale(self) -> str:
        """Why the snapshot may be behind the cluster, if it may. Safe to read from any thread."""
        return self.snapshot.staleness()

    def pin(self, add: Callable[[Snapshot], None]) -> None:
        """What `add` puts in is never replaced or removed by the cluster's objects of the same name."""
        self.snapshot.take_changes()
        add(self.snapshot)
        added = {(type(new), new.key) for _, new in self.snapshot.take_changes() if new}
        self._pinned = added | set(self.snapshot.origins)

    def put(self, kind: Kind, obj: Object | Unusable) -> None:
        if (kind.struct, obj.key) not in self._pinned:
            store(self.snapshot, obj)

    def remove(self, kind: Kind, key: str) -> None:
        if (kind.struct, key) not in self._pinned:
            self.snapshot.remove(kind.struct, key)
            self.snapshot.invalid.pop((kind.struct, key), None)

    def replace(self, kind: Kind, objects: Sequence[Object | Unusable]) -> None:
        """A whole list has come."""
        snapshot = self.snapshot
        held = {*snapshot.all(kind.struct), *(key for struct, key in snapshot.invalid if struct is kind.struct)}
        for key in held - {obj.key for obj in objects}:
            self.remove(kind, key)
        for obj in objects:
            self.put(kind, obj)
        snapshot.unknown.pop(kind.struct, None)
        self._unlisted.discard(kind.struct)
        self._ever_listed.add(kind.struct)

    def note_current(self, kind: Kind) -> None:
        """Its watch is open, and has nothing to catch up on."""
        self.snapshot.stale.pop(kind.struct, None)

    def note_broken(self, kind: Kind, why: str) -> None:
        self.snapshot.stale[kind.struct] = why
        if kind.optional and kind.struct in self._unlisted:  # another project's webhook must not keep gpuscale down
            self._unlisted.discard(kind.struct)
            self.snapshot.unknown[kind.struct] = why

    def note_forbidden(self, kind: Kind) -> None:
        """A kind that was never readable is unknown. One that has been read is stale as well."""
        self.snapshot.unknown[kind.struct] = "forbidden"
        self._unlisted.discard(kind.struct)
        if kind.struct in self._ever_listed:
            self.note_broken(kind, "forbidden")
        else:
            self.note_current(kind)
