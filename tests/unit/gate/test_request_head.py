"""The short cut for plain requests reads each as h11 does, or leaves it to h11."""

import h11
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.gpugate.host.plugins.module_utils._gate.relay.client import Head, plain_head

CLI = b"HEAD /_ping HTTP/1.1\r\nHost: api.moby.localhost\r\nUser-Agent: Docker-Client/26.1.5 (linux)\r\n\r\n"
SDK = (
    b"GET /v1.45/containers/json?limit=-1&all=0 HTTP/1.1\r\nHost: localhost\r\nUser-Agent: docker-sdk-python/7.1.0\r\n"
    b"Accept-Encoding: gzip, deflate\r\nAccept: */*\r\nConnection: keep-alive\r\n\r\n"
)
REMOVAL = b"DELETE /v1.45/containers/c?force=1 HTTP/1.1\r\nHost: d\r\nX-Meta-Note: a: b\r\n\r\n"
ODD_BYTES = [b"", b"\r", b"\n", b"\r\n", b"\r\n\r\n", b" ", b"\t", b":", b": ", b"\0", b"\x7f", b"\xff", b"0", b"Z"]


def read_by_h11(request):
    """Fails unless h11 finds one request, with no body and nothing after it."""
    parser = h11.Connection(h11.SERVER)
    parser.receive_data(request)
    event = parser.next_event()
    assert isinstance(parser.next_event(), h11.EndOfMessage)
    assert not parser.trailing_data[0]
    return Head(event.method, event.target, event.http_version, list(event.headers))


@pytest.mark.parametrize("request_bytes", [CLI, SDK, REMOVAL])
def test_what_real_clients_send_takes_the_short_cut(request_bytes):
    assert plain_head(request_bytes) == read_by_h11(request_bytes)


@pytest.mark.parametrize(
    "line", [b"Content-Length: 5", b"content-LENGTH: 0", b"Transfer-Encoding: chunked", b"Expect: x", b"host: twice"]
)
def test_a_header_that_bears_on_framing_is_left_to_h11(line):
    assert plain_head(CLI[:-2] + line + b"\r\n\r\n") is None


def test_part_of_a_request_or_more_than_one_is_left_to_h11():
    twice = CLI + CLI
    assert [end for end in range(len(twice) + 1) if plain_head(twice[:end])] == [len(CLI)]


@given(st.sampled_from([CLI, SDK, REMOVAL]), st.sampled_from(ODD_BYTES), st.integers(0, 2))
@settings(max_examples=130)
def test_no_change_makes_it_disagree_with_h11(request_bytes, inserted, removed):
    for place in range(len(request_bytes) + 1):
        changed = request_bytes[:place] + inserted + request_bytes[place + removed :]
        head = plain_head(changed)
        assert head is None or head == read_by_h11(changed)
