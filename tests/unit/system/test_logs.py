import json

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._system.engine import logs


@pytest.fixture
def words(monkeypatch):
    monkeypatch.setattr(logs.time, "time_ns", lambda: 300)
    return logs.LastWords()


def entries(words, folder):
    file = folder / f"{folder.name}-json.log"
    file.write_text('{"log":"before\\n","stream":"stdout"}\n')
    words.add_to_log(folder)
    return [json.loads(line) for line in file.read_text().splitlines()]


def test_lines_are_added_whole_however_they_arrive(words, tmp_path):
    for stream, data in (("stdout", b"caf\xc3"), ("stderr", b'"a"\n\xff'), ("stdout", b"\xa9\n")):
        words.hear(stream, data)
    found = entries(words, tmp_path)
    assert [(each["stream"], each["log"]) for each in found] == [
        ("stdout", "before\n"),
        ("stderr", '"a"\n'),
        ("stdout", "café\n"),
        ("stderr", "\N{REPLACEMENT CHARACTER}"),
    ]
    assert found[-1]["time"] == "1970-01-01T00:00:00.000000300Z"
    assert len(list(tmp_path.iterdir())) == 1


def test_of_a_flood_the_end_is_kept(words, tmp_path):
    words.hear("stdout", b"\n" * 10**5 + b"x" * 40000)
    words.hear("stdout", b"saved\n")
    found = [each["log"] for each in entries(words, tmp_path)[1:]]
    assert (len(found), max(map(len, found))) == (2000, 16384)
    assert "".join(found).lstrip() == "x" * 40000 + "saved\n"


def test_the_local_drivers_form(words, tmp_path):
    (tmp_path / "local-logs").mkdir()
    (tmp_path / "local-logs/container.log").touch()
    words.hear("stdout", b"a\nb")
    words.add_to_log(tmp_path)
    assert (tmp_path / "local-logs/container.log").read_bytes() == (
        b"\0\0\0\x0e\x0a\x06stdout\x10\xac\x02\x1a\x01a\0\0\0\x0e"
        b"\0\0\0\x10\x0a\x06stdout\x10\xac\x02\x1a\x01b\x20\x01\0\0\0\x10"
    )
