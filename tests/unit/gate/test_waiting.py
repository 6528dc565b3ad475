"""What a client that waits for a queued container is told, and what its wait costs."""

import json

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._access.pool.claims import STARTING, Book, Claim, write_book
from ansible_collections.gpugate.host.plugins.module_utils._gate import checks, waiting
from support.gate import http_response, read_to_end, read_until, until

OWN = f"nvidia.com/gpu=any:1:{'a' * 16}:queue"
NEVER, EARLIER, NOW = "0001-01-01T00:00:00Z", "2027-03-05T17:00:00Z", "2027-03-05T18:00:00Z"
CONDITIONS = ["", "not-running", "next-exit", "removed"]
GONE = http_response({"message": "No such container"}, 404)


class Job:
    """A container in the queue, on the scripted engine."""

    def __init__(self, rig):
        self.rig, self.book = rig, rig.folder / "claims.json"
        self.describe()
        self.enqueue()
        rig.engine.scripts.update({"/wait": self._wait, "/events": http_response({}, 500)})

    def _wait(self, engine):
        engine.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        if "next-exit" in engine.path:
            engine.rfile.read()

    def describe(self, started_at=NEVER, code=0, is_running=False):
        state = {"Running": is_running, "StartedAt": started_at, "ExitCode": code}
        host_config = {"DeviceRequests": [{"Driver": "cdi", "DeviceIDs": [OWN]}]}
        described = {"Id": "c1", "Name": "/job", "State": state, "HostConfig": host_config}
        self.rig.engine.scripts["/json"] = http_response(described)

    def enqueue(self, **fields):
        write_book(self.book, Book((Claim("alpha", "c1", "job", OWN, **fields),)))

    def dequeue(self, **left):
        write_book(self.book, Book(left=left))

    def waiters(self):
        return len(self.rig.server._shared.queue._waiters)

    def ask(self, line):
        """Return the connection, once the gate has put its request aside."""
        before = self.waiters()
        connection = self.rig.connect(f"{line} HTTP/1.1\r\nHost: d\r\n\r\n".encode())
        until(lambda: self.waiters() > before)
        return connection

    def wait(self, condition=""):
        return self.ask(f"POST /containers/job/wait?condition={condition}")


@pytest.fixture
def job(rig, monkeypatch):
    monkeypatch.setattr(waiting, "_LOOK_SECONDS", 0.002)
    return Job(rig)


def verdict(connection):
    """Return the exit code, or the error's words."""
    head, _, body = read_to_end(connection).partition(b"\r\n\r\n")
    document = json.loads(body)
    if head.split()[1] != b"200":
        return document["message"]
    assert "Error" not in document or document["StatusCode"] != 0
    return document["Error"]["Message"] if "Error" in document else document["StatusCode"]


@pytest.mark.parametrize("condition", CONDITIONS)
@pytest.mark.parametrize(
    ("mishap", "words"),
    [
        (lambda job: job.dequeue(c1="bob stopped it"), "has left the queue: bob stopped it"),
        (lambda job: job.dequeue(), "is not in the queue"),
        (lambda job: job.book.unlink(), "is not in the queue"),
        (lambda job: job.book.write_text("{"), "claims.json is unreadable"),
        (lambda job: job.rig.engine.scripts.update({"/json": GONE}) or job.dequeue(), "the container was removed"),
    ],
    ids=["cancelled", "reason forgotten", "book missing", "book damaged", "removed"],
)
def test_a_job_that_leaves_the_queue_without_a_run_gives_an_error(job, condition, mishap, words):
    waiter = job.wait(condition)
    mishap(job)
    assert words in verdict(waiter)


@pytest.mark.parametrize("mishap", [Job.dequeue, lambda job: job.book.unlink(), lambda job: job.book.write_text("{")])
def test_so_does_a_wait_that_comes_afterwards(job, mishap):
    mishap(job)
    assert job.rig.call("POST", "/containers/job/wait")[0] == 409


def test_the_exit_code_of_an_earlier_run_is_not_that_of_the_cancelled_one(job):
    job.describe(EARLIER)
    waiter = job.wait()
    job.dequeue()
    assert "has not started" in verdict(waiter)


@pytest.mark.parametrize("condition", CONDITIONS)
@pytest.mark.parametrize("code", [0, 3])
@pytest.mark.parametrize("fate", ["ended", "runs", "removed"])
def test_a_job_that_gets_its_turn_gives_its_exit_code(job, condition, code, fate):
    waiter, scripts = job.wait(condition), job.rig.engine.scripts
    job.describe(NOW, code if fate == "ended" else 99, is_running=fate == "runs")
    if fate == "runs":
        scripts["/wait"] = http_response({"StatusCode": code})
    if fate == "removed":
        death = http_response({"Actor": {"Attributes": {"exitCode": str(code)}}})
        scripts.update({"/json": GONE, "/wait": GONE, "/events": death})
    job.dequeue()
    assert verdict(waiter) == code


def test_a_job_that_ended_before_the_book_knew_of_its_start_has_run(job):
    job.enqueue(state=STARTING, last_start=NEVER)
    job.describe(NOW, 3)
    waiter = job.wait()
    job.dequeue()
    assert verdict(waiter) == 3


def test_a_wait_that_comes_before_the_start_is_acknowledged_at_once_and_follows_the_job(job):
    job.dequeue(c1="an old reason")
    waiter = job.wait("next-exit")
    assert read_until(waiter, b"\r\n\r\n").startswith(b"HTTP/1.1 200")
    job.enqueue()
    job.dequeue(c1="bob stopped it")
    assert "bob stopped it" in json.loads(read_to_end(waiter))["Error"]["Message"]


@pytest.mark.parametrize(("started_at", "status"), [(NOW, b"204"), (NEVER, b"409")])
def test_the_start_of_an_attached_client_lasts_until_its_turn_or_until_it_has_left(
    job, started_at, status, monkeypatch
):
    monkeypatch.setattr(checks, "require_grants", lambda *_arguments: None)
    job.rig.engine.scripts["/attach"] = lambda engine: (
        engine.wfile.write(b"HTTP/1.1 101 UP\r\n\r\n") and engine.rfile.read()
    )
    attach = b"POST /containers/job/attach HTTP/1.1\r\nHost: d\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n"
    read_until(job.rig.connect(attach), b"\r\n\r\n")
    with job.rig.warden(start=lambda _repo, **_arguments: {"state": "queued"}):
        starter = job.ask("POST /containers/job/start")
    job.describe(started_at)
    job.dequeue()
    assert read_to_end(starter).split()[1] == status


def test_logs_are_followed_only_once_the_job_has_left_the_queue(job):
    job.rig.engine.scripts["/logs"] = lambda engine: engine.wfile.write(http_response("printed"))
    follower = job.ask("GET /containers/job/logs?follow=1")
    assert job.rig.call("GET", "/containers/job/logs?follow=0") == (200, "printed")
    job.dequeue()
    assert read_to_end(follower).endswith(b'"printed"')


def test_the_book_is_read_once_for_all_who_wait_and_one_who_leaves_is_forgotten(job, monkeypatch):
    readings, read_book = [], waiting.read_book
    monkeypatch.setattr(waiting, "read_book", lambda path: readings.append(path) or read_book(path))
    leaver, *waiters = (job.wait() for _waiter in range(20))
    leaver.close()
    until(lambda: job.waiters() == len(waiters))
    job.describe(NOW, 3)
    job.dequeue()
    assert (set(map(verdict, waiters)), len(readings)) == ({3}, 2)
