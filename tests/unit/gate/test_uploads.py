"""A chunked upload reaches the engine in the gate's own framing, wherever the reads happen to cut it."""

import re
import socket
from concurrent.futures import ThreadPoolExecutor

from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.gpugate.host.plugins.module_utils._gate.relay.uploads import forward_chunked
from support.gate import read_to_end

LAST_CHUNK = b"0\r\n\r\n"
# Payloads that look like framing are the ones that could confuse it.
PAYLOADS = st.lists(st.sampled_from([b"\r\n", b"\n", b"0", b"1\r\n", LAST_CHUNK, b"x" * 17]), min_size=1).map(b"".join)
NOTATIONS = st.sampled_from([b"%x"] * 6 + [b"%X", b"0%x", b"%x;a=b"])
# The size of the CLI's chunks has a path of its own.
USUAL = 32768
LONG_PAYLOADS = st.builds(
    lambda piece, size: (piece * size)[:size],
    st.sampled_from([b"x", b"\r\n8000\r\n", b"\r\n" + LAST_CHUNK]),
    st.sampled_from([USUAL] * 4 + [USUAL - 1, USUAL + 1]),
)
CHUNKS = st.lists(st.tuples(PAYLOADS | LONG_PAYLOADS, NOTATIONS), max_size=6)
CUTS = st.lists(st.integers(1, 60) | st.integers(USUAL, USUAL + 20))


class CutSource:
    """It gives its input in reads of set sizes."""

    def __init__(self, incoming, cuts):
        self.incoming, self.cuts = incoming, iter(cuts)

    def recv(self, most):
        size = min(most, next(self.cuts, most))
        data, self.incoming = self.incoming[:size], self.incoming[size:]
        return data

    def recv_into(self, buffer):
        data = self.recv(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def forwarded(incoming, cuts):
    source = CutSource(incoming, cuts)
    # The first read is what came in with the request's head.
    received = source.recv(cuts[0] if cuts else 0)
    sink, engine = socket.socketpair()
    with engine, ThreadPoolExecutor(1) as reader, sink:
        sent = reader.submit(read_to_end, engine)
        forward_chunked(source, sink, received)
    return sent.result()


def framed(chunks):
    return b"".join(notation % len(data) + b"\r\n%b\r\n" % data for data, notation in chunks)


def read_strictly(sent):
    """Return the payload, and whether the upload is complete. Only the plainest framing passes."""
    payload = b""
    while sent not in (b"", LAST_CHUNK):
        line = re.match(rb"([1-9a-f][0-9a-f]*)\r\n", sent)
        end = line.end() + int(line[1], 16)
        assert sent[end : end + 2] in (b"", b"\r\n")
        payload, sent = payload + sent[line.end() : end], sent[end + 2 :]
    return payload, sent == LAST_CHUNK


@given(CHUNKS, CUTS)
@settings(max_examples=200)
def test_the_payload_arrives_and_what_follows_it_does_not(chunks, cuts):
    sent = forwarded(framed(chunks) + LAST_CHUNK + b"5\r\nextra\r\n", cuts)
    assert read_strictly(sent) == (b"".join(data for data, _notation in chunks), True)


@given(CHUNKS, CUTS, st.data())
@settings(max_examples=200)
def test_an_upload_that_is_cut_short_stays_incomplete(chunks, cuts, data):
    whole = framed(chunks) + LAST_CHUNK
    payload, complete = read_strictly(forwarded(whole[: data.draw(st.integers(0, len(whole) - 1))], cuts))
    assert not complete
    assert b"".join(data for data, _notation in chunks).startswith(payload)


@given(CHUNKS, CUTS, st.sampled_from([b"\n", b"\r", b"\rX", b"X\n", b"XX", b""]))
@settings(max_examples=200)
def test_a_wrong_chunk_ending_is_never_passed_on(chunks, cuts, ending):
    sent = forwarded(framed(chunks) + b"3\r\ntar" + ending + b"3\r\nend\r\n" + LAST_CHUNK, cuts)
    assert read_strictly(sent) == (b"".join(data for data, _notation in chunks) + b"tar", False)
