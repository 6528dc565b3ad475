"""What the ring has sent never changes, however late the engine reads it."""

import contextlib
import errno
import mmap
import os
import random
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._gate.relay.uploads import UploadBuffer
from support.gate import PATIENCE, read_to_end

# So small that the sink's buffer holds the whole ring many times over.
BLOCK = 4096
DATA = random.Random(1).randbytes(40 * BLOCK)


def out_of_descriptors(*_arguments):
    raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))


@pytest.fixture(autouse=True, params=["lent", "no memfd_create", "no mapping"])
def _any_way_to_send(request, monkeypatch):
    if request.param == "no memfd_create":
        monkeypatch.delattr(os, "memfd_create", raising=False)
    if request.param == "no mapping":
        monkeypatch.setattr(mmap, "mmap", out_of_descriptors)


def pass_on(data, sink, rng):
    """As the gate does with a partial line, it leaves a few bytes unsent until more have come."""
    client, source = socket.socketpair()
    with client, source, sink, contextlib.closing(UploadBuffer(source, sink, data[:5], BLOCK)) as buffer:
        for start in range(5, len(data), BLOCK):
            piece = data[start : start + BLOCK]
            client.sendall(piece)
            missing = len(piece)
            while missing:
                buffer.send(max(0, len(buffer.unsent) - rng.randrange(12)))
                held = len(buffer.unsent)
                buffer.receive()
                missing -= len(buffer.unsent) - held
        buffer.send(BLOCK)


@pytest.mark.parametrize("seed", range(3))
def test_a_slow_engine_reads_what_was_sent(seed):
    rng = random.Random(seed)
    sink, engine = socket.socketpair()
    engine.settimeout(PATIENCE)
    with ThreadPoolExecutor(1) as gate, engine:
        passing = gate.submit(pass_on, DATA, sink, random.Random(seed))
        received = b""
        while piece := engine.recv(rng.randrange(1, 2 * BLOCK)):
            received += piece
            time.sleep(0.002)
        passing.result()
    assert received == DATA


def test_an_engine_that_leaves_ends_the_wait_for_it():
    sink, engine = socket.socketpair()
    with ThreadPoolExecutor(1) as gate:
        with engine:
            passing = gate.submit(pass_on, DATA * 10, sink, random.Random(0))
            engine.recv(3 * BLOCK, socket.MSG_PEEK)
            time.sleep(0.05)
        assert isinstance(passing.exception(PATIENCE), ConnectionError)


def test_a_closed_ring_holds_no_descriptor_and_its_bytes_still_arrive():
    def open_files():
        return {link.resolve().name for link in Path("/proc/self/fd").iterdir()}

    sink, engine = socket.socketpair()
    with engine:
        pass_on(DATA[:BLOCK], sink, random.Random(0))
        assert not [name for name in open_files() if "gpugate-upload" in name]
        assert read_to_end(engine) == DATA[:BLOCK]
