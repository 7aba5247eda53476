"""Faults that a real API server cannot be made to show on demand."""

import pytest

from gpuscale.kube.client import ApiError
from tests.bed.scripted import NODES, page
from tests.builders import node
from tests.sources.odd_json import ODD, with_raw


@pytest.fixture
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr("gpuscale.kube.client.time.sleep", taken.append)
    return taken


@pytest.mark.parametrize(
    ("method", "status", "again"),
    [
        ("GET", 0, True),
        ("GET", 503, True),
        ("GET", 403, False),
        ("POST", 429, True),
        ("POST", 401, True),
        ("POST", 0, False),
        ("POST", 500, False),
    ],
)
def test_only_what_cannot_have_been_done_is_sent_again(server, pauses, method, status, again):
    server.script += [(status, {"message": "no"}), (200, {"done": True})]
    if again:
        assert server.client.call(method, NODES) == {"done": True}
    else:
        with pytest.raises(ApiError):
            server.client.call(method, NODES)
    assert len(server.asked) == 1 + again


def test_retry_after_is_honoured_and_retries_end(server, pauses):
    server.script += [(429, {"message": "slow down"})] * 9
    with pytest.raises(ApiError, match="slow down"):
        server.client.get(NODES)
    assert pauses == [7, 7, 7]


def test_a_list_whose_pages_expire_starts_over(server):
    server.script += [page("gone", **{"continue": "next"}), (410, {"message": "expired"}), page("a", "b")]
    assert [each["metadata"]["name"] for each in server.client.items(NODES)] == ["a", "b"]


def test_a_fence_stops_writes_but_not_reads(server):
    def fence():
        raise PermissionError

    server.script += [(200, {})] * 2
    with pytest.raises(PermissionError):
        server.client.fenced(fence).create(NODES, {})
    assert server.client.fenced(fence).get(NODES) == {}
    assert len(server.asked) == 1


@pytest.mark.parametrize("odd", ODD)
def test_a_field_that_the_decoder_refuses_spoils_no_reply(server, odd):
    one = with_raw(node("odd"), ODD[odd])
    listing = b'{"metadata": {"resourceVersion": "3"}, "items": [%s]}' % one
    server.script += [(200, one), (200, listing), (200, listing)]
    assert server.client.get(NODES)["status"] == node("odd")["status"]
    assert [each["status"] for each in server.client.items(NODES)] == [node("odd")["status"]]
    assert server.client.list_raw(NODES)[1] == "3"


def test_an_item_that_python_cannot_hold_is_the_servers_fault(server):
    server.script += [(200, b'{"metadata": {}, "items": [{"a": 1e999}]}')]
    with pytest.raises(ApiError):
        server.client.items(NODES)
