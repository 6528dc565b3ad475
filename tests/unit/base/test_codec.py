"""The codec, on a record with a field of every kind. Run this on the oldest Python of hosts too."""

from __future__ import annotations

import copy
import errno
import json
import stat
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone
from enum import Enum
from pathlib import Path
from typing import Any, Literal, NamedTuple, Optional

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._base import codec
from ansible_collections.gpugate.host.plugins.module_utils._base.codec import (
    Codec,
    DamagedError,
    Sparse,
    decode,
    encode,
)
from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError


class Colour(str, Enum):
    RED = "red"


class Pair(NamedTuple):
    number: int
    word: str | None


@dataclass(frozen=True)
class Named:
    name: str


@dataclass(frozen=True)
class Small(Sparse):
    id: str
    count: int = 0
    tags: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Whole(Named):
    flag: bool
    number: int
    ratio: float
    when: datetime | None
    where: Path
    colour: Colour
    level: Literal[1, "high"]
    pair: Pair
    ranges: tuple[tuple[int, int], ...]
    uids: frozenset[int]
    words: Sequence[str]
    by_name: Mapping[str, Named | None]
    by_number: dict[int, str]
    either: Named | Pair | None
    small: list[Small]
    old_style: Optional[int] = None  # noqa: UP045


@dataclass(frozen=True)
class Tree:
    children: tuple[Tree, ...]
    extra: Any = None

    def __post_init__(self):
        if len(self.children) > 2:
            raise ValueError("it has too many children")


WHOLE = Whole(
    *("é\n\udcff", True, 3, 0.5, datetime(2030, 1, 2, 3, 4, 5, tzinfo=timezone.utc), Path("/a b"), Colour.RED, 1),
    *(Pair(1, None), ((1, 2),), frozenset({9, 1}), ("b", "a"), {"k": Named("n"), "none": None}, {7: "seven"}),
    *(Pair(2, "w"), [Small("s"), Small("t", 1, {"a": "b"})]),
)
CODEC = Codec(Whole, 2, "Mend it.", 0o600)


@pytest.fixture
def file(tmp_path):
    CODEC.write(tmp_path / "file.json", WHOLE)
    return tmp_path / "file.json"


def changed(file, **changes):
    file.write_text(json.dumps({**json.loads(CODEC.text(WHOLE)), **changes}))
    return file


@pytest.mark.parametrize("compact", [False, True])
def test_a_value_comes_back_with_its_types(tmp_path, compact):
    own = Codec(Whole, 2, "", 0o600, compact)
    assert own.read(tmp_path / "file.json") is None
    own.write(tmp_path / "file.json", WHOLE)
    read = own.read(tmp_path / "file.json")
    assert (read, type(read.pair), type(read.colour)) == (WHOLE, Pair, Colour)
    assert stat.S_IMODE((tmp_path / "file.json").stat().st_mode) == 0o600


def test_the_stored_form(file):
    document = json.loads(file.read_text())
    assert [document[key] for key in ("format", "when", "uids", "pair", "colour", "by_number")] == [
        *(2, "2030-01-02T03:04:05Z", [1, 9], [1, None], "red", {"7": "seven"})
    ]
    assert document["small"] == [{"id": "s"}, {"id": "t", "count": 1, "tags": {"a": "b"}}]


@pytest.mark.parametrize(
    "damage",
    [
        *({"number": value} for value in (True, 1.0, "1", None)),
        *({"flag": 1}, {"ratio": "1"}, {"level": True}, {"level": 2}, {"colour": "blue"}),
        *({"when": "soon"}, {"when": "0001-01-01T00:00:00+01:00"}, {"pair": [1]}, {"ranges": [[1, 2, 3]]}),
        *({"words": "ab"}, {"by_number": {"x": "y"}}, {"either": 5}, {"small": [{}]}, {"surplus": 1}),
        *({"format": value} for value in (None, "2", 2.0)),
    ],
    ids=str,
)
def test_a_wrong_value_is_damage_with_the_path_and_the_cure(file, damage):
    with pytest.raises(DamagedError, match=r"file\.json is unreadable \(.+\)\. Mend it\.$") as caught:
        CODEC.read(changed(file, **damage))
    assert caught.value.path == file


def test_damage_is_named_by_its_field(file):
    with pytest.raises(DamagedError, match="small: count: 'x' stands in place of int"):
        CODEC.read(changed(file, small=[{"id": "s", "count": "x"}]))


def test_a_default_does_not_stand_in_for_a_missing_key():
    with pytest.raises(ValueError, match="no old_style"):
        decode(Whole, {key: value for key, value in encode(WHOLE).items() if key != "old_style"})


def places(data, path=()):
    yield path
    for key, item in data.items() if isinstance(data, dict) else enumerate(data) if isinstance(data, list) else ():
        yield from places(item, (*path, key))


def test_whatever_stands_anywhere_is_read_faithfully_or_refused_as_damage():
    sound, refusals = json.loads(json.dumps(encode(WHOLE))), 0
    for *way, last in filter(None, places(sound)):
        for junk in (None, True, -1, 1.5, "x", [], [[]], {}, {"a": {}}):
            parent = document = copy.deepcopy(sound)
            for key in way:
                parent = parent[key]
            parent[last] = junk
            try:
                value = decode(Whole, document)
            except ValueError:
                refusals += 1
            else:
                assert decode(Whole, json.loads(json.dumps(encode(value)))) == value
    assert refusals > 200


@pytest.mark.parametrize("content", [b"", b"[]", b"{", b"\0\xff", b"[" * 100_000], ids=len)
def test_a_file_that_is_no_document_is_damaged(file, content):
    file.write_bytes(content)
    with pytest.raises(DamagedError, match="Mend it"):
        CODEC.read(file)


@pytest.mark.parametrize(("version", "cure"), [(1, "Run site.yml"), (3, "Upgrade")])
def test_another_format_has_its_own_cure(file, version, cure):
    with pytest.raises(DamagedError, match=f"has format {version}.* {cure}"):
        CODEC.read(changed(file, format=version))


@pytest.mark.parametrize(("number", "is_damage"), [(errno.EIO, True), (errno.EMFILE, False)])
def test_a_shortage_is_no_damage(file, monkeypatch, number, is_damage):
    def fail(_path):
        raise OSError(number, "no")

    monkeypatch.setattr(codec, "read_text", fail)
    with pytest.raises(GpugateError) as caught:
        CODEC.read(file)
    assert isinstance(caught.value, DamagedError) is is_damage


def test_a_file_is_parsed_again_only_once_it_has_changed(file):
    assert CODEC.read(file) is CODEC.read(file)
    assert CODEC.read(changed(file, number=4)) == replace(WHOLE, number=4)


def test_a_record_may_hold_its_own_kind_and_check_itself():
    tree = Tree((Tree((), {"any": [1]}),))
    assert decode(Tree, encode(tree)) == tree
    with pytest.raises(ValueError, match="too many children"):
        decode(Tree, {"children": [encode(tree)] * 3, "extra": None})


@pytest.mark.parametrize("value", [b"bytes", object()])
def test_what_could_not_be_read_back_is_not_written(value):
    with pytest.raises(TypeError, match="cannot be stored"):
        encode([value])


def test_a_value_of_a_subclass_keeps_its_kind():
    tagged = [type("Tagged", (type(value),), {})(value) for value in (5, 0.5, "5")]
    assert json.dumps(encode(tagged)) == '[5, 0.5, "5"]'
