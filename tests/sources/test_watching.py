"""A kind is current only while its watch is, whatever ends the watch."""

import queue
import threading
import time
from itertools import groupby

import pytest

from gpuscale.model.config import NodeGroup
from gpuscale.model.kinds import KIND_OF
from gpuscale.model.nodes import Node
from gpuscale.sources import following
from gpuscale.sources.live import read_cluster
from gpuscale.sources.watching import ClusterWatch
from tests.bed.control_plane import eventually
from tests.builders import group, node
from tests.sources.odd_json import ODD, with_raw

CURRENT, STALE, UNKNOWN, BOTH = "current", "stale", "unknown", "stale and unknown"


class Api:
    """Serves one kind. A test changes what it answers, and feeds its watch."""

    def __init__(self):
        self.objects = [node("a")]
        self.list_status = self.watch_status = self.discovery_status = 200
        self.discovered, self.closes_at_once = True, False
        self.before_watch = lambda: None
        self.lists, self.watches, self.feeds = 0, [], []

    def answer(self, path, query):
        if "watch" in query:
            self.before_watch()
            self.feeds.append(feed := queue.SimpleQueue())
            self.watches.append(query["resourceVersion"])
            lines = () if self.closes_at_once else iter(feed.get, None)
            return self.watch_status, lines if self.watch_status == 200 else {"message": "no watch"}
        if "limit" in query:
            self.lists += 1
            listing = {"metadata": {"resourceVersion": f"list-{self.lists}"}, "items": self.objects}
            return self.list_status, listing if self.list_status == 200 else {"message": "no list"}
        groups = [{"name": "gpuscale.dev", "versions": [{"version": "v1alpha1"}]}] * self.discovered
        status = 200 if path == "/version" else self.discovery_status
        return status, {"groups": groups, "resources": [{"name": "nodegroups"}]}

    def send(self, line):
        """None closes the watch."""
        self.feeds[-1].put(line)

    def add(self, name, version="7"):
        added = node(name)
        added["metadata"]["resourceVersion"] = version
        self.send({"type": "ADDED", "object": added})

    def expire(self):
        self.send({"type": "ERROR", "object": {"code": 410, "message": "too old"}})


class Observed(ClusterWatch):
    """Catches up after every update, so that no state that a reader could find is missed."""

    def __init__(self, client, struct):
        super().__init__(client, [KIND_OF[struct]], self.observe)
        self.struct, self.seen, self.lock = struct, [(STALE, "")], threading.Lock()

    def observe(self):
        with self.lock:
            self.catch_up()
            state = [[CURRENT, UNKNOWN], [STALE, BOTH]][bool(self.stale)][self.struct in self.snapshot.unknown]
            self.seen.append((state, "".join(sorted(self.snapshot.all(self.struct)))))

    @property
    def states(self):
        return [state for state, _ in groupby(state for state, _ in self.seen)]

    def reaches(self, state, names):
        eventually(lambda: self.seen[-1] == (state, names), f"{state} with {names!r}", 20)


@pytest.fixture
def api(server, monkeypatch):
    for name, seconds in {"_SETTLE_SECONDS": 0.05, "_RECHECK_SECONDS": 0.02, "_LONGEST_PAUSE": 0.02}.items():
        monkeypatch.setattr(following, name, seconds)
    monkeypatch.setattr("gpuscale.kube.client._LONGEST_PAUSE", 0)
    api = Api()
    server.answer = api.answer
    yield api
    for feed in api.feeds:
        feed.put(None)


@pytest.fixture
def follow(server, api):
    started = []

    def start(struct=Node):
        started.append(Observed(server.client, struct))
        started[-1].start()
        return started[-1]

    yield start
    for watch in started:
        watch.stop()


def settled(watch):
    """Once the first watch has been open for long enough to count."""
    eventually(lambda: len(watch.seen) > 2, "the watch to settle")
    return watch


def more_lists(api):
    count = api.lists
    eventually(lambda: api.lists > count + 4, "more lists", 20)


@pytest.mark.parametrize(
    "line",
    [{"type": "ERROR", "object": {"code": code}} for code in (410, 500)]
    + [{"type": "ERROR", "object": []}, b"<html>", b"[]"],
    ids=str,
)
def test_a_broken_watch_is_stale_until_it_has_listed_again(api, follow, line):
    watch = settled(follow())
    api.objects = [node("b")]
    api.send(line)
    watch.reaches(CURRENT, "b")
    assert watch.states == [STALE, CURRENT, STALE, CURRENT]
    assert api.watches[:2] == ["list-1", "list-2"]


@pytest.mark.parametrize("error", [RecursionError, MemoryError, SystemExit])
def test_any_exception_in_the_thread(api, follow, monkeypatch, error):
    def fail(*_):
        raise error

    watch = settled(follow())
    monkeypatch.setattr(following, "decode_live", fail)
    api.objects += [node("b")]
    api.add("b")
    watch.reaches(CURRENT, "ab")
    assert watch.states == [STALE, CURRENT, STALE, CURRENT]


def test_an_update_that_cannot_be_applied(server, api):
    posts = []
    watch = ClusterWatch(server.client, [KIND_OF[Node]], lambda: posts.append(1))
    watch.start()
    try:
        eventually(lambda: len(posts) == 2, "the list, and the watch to settle")
        watch.catch_up()
        api.list_status = 503
        api.add("b")
        api.add("c")
        eventually(lambda: len(posts) == 4, "both events")
        put = watch.snapshot.put
        watch.snapshot.put = lambda obj: 1 / 0 if obj.name == "b" else put(obj)
        watch.catch_up()
        assert "ZeroDivisionError" in watch.stale
        assert list(watch.snapshot.all(Node)) == ["a"]

        watch.snapshot.put, api.objects, api.list_status = put, [node(name) for name in "abc"], 200
        eventually(lambda: watch.catch_up() or not watch.stale, "a new list", 20)
        assert list(watch.snapshot.all(Node)) == ["a", "b", "c"]
    finally:
        watch.stop()


@pytest.mark.parametrize(("term", "states"), [(1, [STALE, CURRENT]), (45, [STALE, CURRENT, STALE, CURRENT])])
def test_a_closed_watch_is_resumed_and_is_stale_only_if_it_ended_early(api, follow, monkeypatch, term, states):
    monkeypatch.setattr(following, "_WATCH_SECONDS", term)
    monkeypatch.setattr(following, "_OUTAGE_SECONDS", 60)
    watch = settled(follow())
    api.add("b", "8")
    api.send({"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "9"}}})
    api.send(None)
    eventually(lambda: len(api.watches) == 2, "another watch")
    api.add("c")
    watch.reaches(CURRENT, "abc")
    assert (watch.states, api.watches, api.lists) == (states, ["list-1", "9"], 1)


def test_a_server_that_is_slow_to_resume_a_watch(api, follow, monkeypatch):
    monkeypatch.setattr(following, "_WATCH_SECONDS", 1)
    monkeypatch.setattr(following, "_OUTAGE_SECONDS", 0.5)
    watch, back = settled(follow()), threading.Event()
    api.before_watch, api.objects = back.wait, [node("b")]
    api.send(None)
    watch.reaches(STALE, "a")
    assert "does not answer" in watch.stale
    before = len(watch.seen)
    back.set()
    watch.reaches(CURRENT, "b")
    assert (CURRENT, "a") not in watch.seen[before:]


def test_a_watch_that_outlasts_its_term_has_fallen_behind(api, follow, monkeypatch):
    monkeypatch.setattr(following, "_WATCH_SECONDS", 0)
    monkeypatch.setattr(following, "_OUTAGE_SECONDS", 0.5)
    watch = settled(follow())
    api.objects = [node("b")]
    time.sleep(0.5)
    api.send(None)
    watch.reaches(CURRENT, "b")
    assert api.watches[:2] == ["list-1", "list-2"]


def test_a_watch_that_is_closed_at_once_over_and_over(api, follow, monkeypatch):
    watch = settled(follow())
    monkeypatch.setattr(following, "_SETTLE_SECONDS", 60)
    api.closes_at_once = True
    api.expire()
    more_lists(api)
    assert watch.states == [STALE, CURRENT, STALE]


@pytest.mark.parametrize("verb", ["list_status", "watch_status"])
def test_a_kind_that_is_forbidden_from_the_start_and_later_allowed(api, follow, verb):
    setattr(api, verb, 403)
    watch = follow()
    watch.reaches(UNKNOWN, "")
    more_lists(api)
    assert watch.listed
    setattr(api, verb, 200)
    watch.reaches(CURRENT, "a")
    assert watch.states == [STALE, UNKNOWN, STALE, CURRENT]


@pytest.mark.parametrize("verb", ["list_status", "watch_status"])
def test_a_right_that_is_lost_while_the_watch_goes_on(api, follow, verb):
    watch = settled(follow())
    setattr(api, verb, 403)
    api.add("b")
    watch.reaches(CURRENT, "ab")
    api.expire()
    watch.reaches(BOTH, "ab")
    more_lists(api)
    assert watch.states == [STALE, CURRENT, STALE, BOTH]


def test_one_refusal_after_an_outage_is_not_a_lost_right(server, api, follow):
    statuses = [0] * 20 + [403]
    server.answer = lambda path, query: (
        (statuses.pop(0), {}) if statuses and "limit" in query else api.answer(path, query)
    )
    watch = follow()
    watch.reaches(CURRENT, "a")
    assert watch.states == [STALE, CURRENT]


@pytest.mark.parametrize(
    "fault",
    [
        {"discovery_status": 503},
        {"discovered": False, "list_status": 503},
        {"discovered": False, "list_status": 403},
        {"discovered": False},
    ],
    ids=str,
)
def test_discovery_alone_never_empties_a_kind(api, follow, fault):
    api.objects = [group("g")]
    watch = settled(follow(NodeGroup))
    vars(api).update(fault)
    api.expire()
    eventually(lambda: len(watch.seen) > 5, "more tries")
    assert {names for _, names in watch.seen[1:]} == {"g"}


def test_a_server_that_is_starting_does_not_read_as_having_no_groups(server, api, follow):
    api.objects, api.discovered = [group("g")], False
    assert list(read_cluster(server.client, [KIND_OF[NodeGroup]]).all(NodeGroup)) == ["g"]
    api.list_status = 503
    watch = follow(NodeGroup)
    eventually(lambda: len(watch.seen) > 2, "more tries")
    assert (watch.states, watch.listed) == ([STALE], False)


def test_a_crd_that_is_deleted_and_installed_again(api, follow):
    api.objects = [group("g")]
    watch = settled(follow(NodeGroup))
    api.discovered, api.list_status, api.watch_status = False, 404, 404
    api.send(None)
    watch.reaches(CURRENT, "")
    api.list_status, api.watch_status, api.discovered = 200, 200, True
    watch.reaches(CURRENT, "g")


def test_a_kind_that_is_neither_served_nor_allowed_is_empty(api, follow):
    api.discovered, api.list_status = False, 403
    follow(NodeGroup).reaches(CURRENT, "")


@pytest.mark.parametrize("odd", ODD)
def test_an_event_that_the_decoder_refuses_is_read(api, follow, odd):
    watch = settled(follow())
    api.send(b'{"type": "ADDED", "object": %s}' % with_raw(node("b"), ODD[odd]))
    watch.reaches(CURRENT, "ab")
    assert (watch.states, watch.snapshot.invalid) == ([STALE, CURRENT], {})
