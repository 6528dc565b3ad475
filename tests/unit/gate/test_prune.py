"""What a prune spares while containers are in the queue."""

import json
from urllib.parse import quote

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._access.pool.claims import Book, Claim, write_book
from ansible_collections.gpugate.host.plugins.module_utils._gate.prune import read_moment
from support.gate import http_response

OWN = f"nvidia.com/gpu=any:1:{'a' * 16}:queue"
QUEUE = {"gpugate.queue": "true"}


def listed(name, state, labels, created, *networks):
    settings = {"Networks": {network: {} for network in networks}}
    facts = {"State": state, "Labels": labels, "Created": created, "NetworkSettings": settings}
    return {"Id": name, "Names": [f"/{name}"], **facts}


@pytest.fixture
def book(rig):
    containers = [
        listed("waits", "created", QUEUE, 100, "front", "b2"),
        # Its restart policy put it in the queue, so it needs no label.
        listed("resumes", "exited", {}, 100),
        listed("done", "exited", {**QUEUE, "team": "x"}, 100, "old"),
        listed("other", "exited", {"keep": "1"}, 200),
    ]
    names = {"a1a1": "front", "b2b2": "back", "c3c3": "old"}
    networks = [{"Id": key, "Name": name, "Created": "1970-01-01T00:01:40.123456789Z"} for key, name in names.items()]
    rig.engine.scripts = {
        "/containers/json": http_response(containers),
        "/json": http_response({"SizeRw": 5}),
        "/networks": http_response(networks),
        "/networks/front": http_response(networks[0]),
        "/networks/old": http_response(networks[2]),
    }
    path = rig.folder / "claims.json"
    write_book(path, Book(tuple(Claim("alpha", name, name, OWN) for name in ("waits", "resumes"))))
    return path


def prune(rig, kind, filters=""):
    """Return the answer, and what the engine was asked to change."""
    answer = rig.call("POST", f"/{kind}/prune?filters={quote(filters and json.dumps(filters))}")[1]
    return answer, [seen.line.rpartition("/")[2] for seen in rig.engine.seen if not seen.line.startswith("GET")]


@pytest.mark.parametrize(
    ("filters", "removed"),
    [
        ("", ["done", "other"]),
        ({"label!": {"keep": True}}, ["done"]),
        ({"label!": ["keep=1", "team"]}, ["done", "other"]),
        ({"label": ["gpugate.queue", "team=x"]}, ["done"]),
        ({"label": ["team=y"]}, []),
        ({"until": ["150"]}, ["done"]),
        ({"until": {"1h": True}}, ["done", "other"]),
    ],
)
def test_a_prune_of_containers_takes_what_its_filters_choose_except_the_queue(rig, book, filters, removed):
    answer = {"ContainersDeleted": removed, "SpaceReclaimed": 5 * len(removed)}
    assert prune(rig, "containers", filters) == (answer, removed)


@pytest.mark.parametrize("filters", [{"name": ["x"]}, {"until": ["1h", "2h"]}, {"until": ["soon"]}, {"label": "x"}])
def test_a_filter_that_is_not_understood_removes_nothing(rig, book, filters):
    answer, changed = prune(rig, "containers", filters)
    assert ("is refused" in answer["message"], changed) == (True, [])


@pytest.mark.parametrize(("filters", "removed"), [("", {"c3c3": "old"}), ({"until": ["100"]}, {})])
def test_a_prune_of_networks_spares_those_that_a_queued_job_names_in_any_way(rig, book, filters, removed):
    assert prune(rig, "networks", filters) == ({"NetworksDeleted": list(removed.values())}, list(removed))


def test_such_a_network_is_not_removed_by_name(rig, book):
    status, answer = rig.call("DELETE", "/networks/front")
    assert (status, "needed by container waits" in answer["message"]) == (403, True)
    assert rig.call("DELETE", "/networks/old")[0] == 200
    assert [seen.line for seen in rig.engine.seen if seen.line.startswith("DELETE")] == ["DELETE /networks/old"]


@pytest.mark.parametrize(("text", "spared"), [("{", {"waits", "done", "a1a1", "c3c3"}), (None, {"waits", "a1a1"})])
def test_without_the_book_the_label_spares(rig, book, text, spared):
    book.write_text(text) if text else book.unlink()
    prune(rig, "containers")
    changed = prune(rig, "networks")[1]
    assert ("other" in changed, spared & set(changed)) == (True, set())


def test_with_nothing_to_spare_the_engine_prunes(rig, book):
    write_book(book, Book())
    rig.engine.scripts["/containers/json"] = http_response([listed("other", "exited", {}, 100)])
    prune(rig, "containers")
    assert prune(rig, "networks")[1] == ["prune?filters="] * 2


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("1h30m", 4600), ("1.5s", 9998.5), ("500ms", 9999.5), ("77.5", 77.5), ("1970-01-02Z", 86400),
     ("1970-01-01T02+01:00", 3600), ("1970-01-01T00:01Z", 60), ("1970-01-01T00:00:01.25Z", 1.25)],
)  # fmt: skip
def test_times_are_read_as_docker_reads_them(text, seconds):
    assert read_moment(text, 10000) == seconds
