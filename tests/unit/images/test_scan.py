import gzip
import random
import tarfile
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._images.layers import scan, tree
from ansible_collections.gpugate.host.plugins.module_utils._images.layers import tar as tar_reader
from ansible_collections.gpugate.host.plugins.module_utils._images.layers.file_facts import read_facts
from ansible_collections.gpugate.host.plugins.module_utils._images.layers.scan import Cache, Reader
from ansible_collections.gpugate.host.plugins.module_utils._images.layers.tar import Stream
from ansible_collections.gpugate.host.plugins.module_utils._images.layers.tree import Tree
from support.image_fuzzing import check_binary, check_layer, mutated_binary, mutated_layer
from support.image_layers import FATBIN_MAGIC, Link, elf, fatbin, gzipped, symlink, tar, zstd
from support.image_samples import digest

LONG = "a/" * 70 + "\N{SNOWMAN}"
FILES = {"./etc": None, "/etc/motd": "hello", LONG: "x" * 513, "../../up": symlink("/etc"), "same": Link("./etc/motd")}


def pieces(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


def scanned(data, size=1000):
    return Reader(Cache(None)).scan(pieces(data, size), len(data), digest(data))


def header(name, size=0, kind=tarfile.REGTYPE, **pax):
    entry = tarfile.TarInfo(name)
    entry.size, entry.type, entry.pax_headers = size, kind, pax
    return entry.tobuf(tarfile.PAX_FORMAT if pax else tarfile.GNU_FORMAT)


def in_members(data):
    return b"".join(map(gzipped, pieces(data, 700))) + bytes(10)


@pytest.mark.parametrize("tar_format", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT, tarfile.USTAR_FORMAT])
@pytest.mark.parametrize("pack", [bytes, gzipped, in_members, zstd])
def test_every_format_gives_the_same_entries(tar_format, pack):
    found = [
        (each.path, each.kind, each.size, each.target) for each in scanned(pack(tar(FILES, tar_format)), 7).entries()
    ]
    assert found == [
        ("etc", "d", 0, ""),
        ("etc/motd", "f", 5, ""),
        (LONG, "f", 513, ""),
        ("up", "l", 0, "/etc"),
        ("same", "h", 0, "etc/motd"),
    ]


def test_stored_bytes_are_charged_to_the_file_that_takes_them():
    noise = random.Random(0).randbytes(2_000_000)
    zeros, dense = scanned(gzipped(tar({"zeros": bytes(3_000_000), "noise": noise})), 1 << 18).entries()
    assert zeros.stored < 300_000
    assert dense.stored == pytest.approx(2_000_000, rel=0.15)


LAYER = tar({"file": random.Random(0).randbytes(5000)})
BAD_LAYERS = {
    "not a tar": b"<html>" * 200,
    "is damaged": LAYER[:100] + b"x" + LAYER[101:],
    "is damaged,": LAYER[:300],
    "cut short": LAYER[:3000],
    "cut short.": gzipped(LAYER)[:3000],
    "not valid gzip": gzipped(LAYER)[:10] + b"\xff" * 100,
    "not valid zstd": b"\x28\xb5\x2f\xfd" + b"\xff" * 100,
    "over 100 times its size, at /bomb": gzip.compress(header("bomb", 10**12) + bytes(10**6)),
    "header of over": header("pax", 10**9, tarfile.XHDTYPE),
    "header of over 1": header("pax", 0, tarfile.XHDTYPE) * 3000,
    "damaged extended": header("pax", 9, tarfile.XHDTYPE) + b"0 path=x\n".ljust(512, b"\0"),
    "no filesystem takes": tar({"a" * 5000: ""}),
    "no filesystem takes.": header("a", path="b").replace(b"path=b", b"size=-"),
}


@pytest.mark.parametrize("cause", BAD_LAYERS)
def test_a_bad_layer_is_refused_with_the_cause(cause):
    with pytest.raises(GpugateError, match=f"The layer sha256:.*{cause}"):
        scanned(BAD_LAYERS[cause])


@pytest.mark.parametrize(
    ("size", "claimed", "cause"),
    [(len(LAYER), digest(b""), "does not match its digest"), (100, "", "longer than"), (10**6, "", "cut short")],
)
def test_a_layer_must_be_what_its_manifest_says(tmp_path, size, claimed, cause):
    with pytest.raises(GpugateError, match=cause):
        Reader(Cache(tmp_path)).scan([LAYER], size, claimed)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("module", "limit"),
    [
        (scan, "_MAX_ENTRIES"),
        (scan, "_MAX_NOTED"),
        (scan, "_MAX_LISTED"),
        (tree, "_MAX_ENTRIES"),
        (tree, "_MAX_MEMORY"),
    ],
)
def test_entries_are_limited(monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 3)
    with pytest.raises(GpugateError, match=r"too many files.*Ask without reading layers"):
        Tree([scanned(tar(FILES))])


SHAPES = {
    "files": lambda number: header(f"data/{number // 1000}/{number:07}.jpg"),
    "folders": lambda number: header(f"data/{number}/x"),
    "long names": lambda number: header(f"data/{number:090}"),
    "symlinks": lambda number: tar({f"data/{number}": symlink(f"../{number:050}")})[:512],
    "libraries": lambda number: header(f"data/{number}/libcublas.so.12"),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_tree_is_refused_before_it_takes_more_memory_than_its_limit(monkeypatch, shape):
    found = scanned(b"".join(map(SHAPES[shape], range(3000))), 1 << 18)
    tracemalloc.start()
    try:
        built = Tree([found])
        taken = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert sum(1 for _file in built.walk()) == 3000
    assert shape != "files" or taken < 3000 * 150
    monkeypatch.setattr(tree, "_MAX_MEMORY", taken * 0.9)
    with pytest.raises(GpugateError, match="too many files"):
        Tree([found])


def test_a_cached_scan_whose_entries_were_changed_is_not_used(tmp_path):
    found = Reader(Cache(tmp_path)).scan([LAYER], len(LAYER))
    assert Reader(Cache(tmp_path)).cached(found.digest) == found
    (file,) = tmp_path.glob("scan-*")
    file.write_text(file.read_text().replace(found.pages[0], found.pages[0][4:]))
    assert Reader(Cache(tmp_path)).cached(found.digest) is None


def test_without_the_zstd_program_the_cure_is_named(monkeypatch):
    monkeypatch.setattr(tar_reader, "find_program", lambda _name: None)
    with pytest.raises(GpugateError, match="Install the package zstd"):
        scanned(zstd(LAYER))


def test_a_source_that_fails_under_zstd_gives_its_own_error():
    def source():
        yield zstd(LAYER)[:2000]
        raise GpugateError("the registry went away")

    with pytest.raises(GpugateError, match="went away"):
        Reader(Cache(None)).scan(source(), 10**6)


def live(*layers):
    built = Tree([scanned(tar(layer)) for layer in layers])
    sizes = {number: entry.size for number, _layer, entry in built.entries()}
    return {folder + name: sizes[node] for folder, name, node in built.walk() if node in sizes}


@pytest.mark.parametrize(
    ("upper", "expected"),
    [
        ({"a/.wh.x": ""}, {"a/b/y": 2, "link": 1}),
        ({".wh.a": ""}, {"link": 1}),
        ({"a/new": "123", "a/.wh..wh..opq": ""}, {"a/new": 3, "link": 1}),
        ({"a/x": "1234", "a/.wh.x": ""}, {"a/x": 4, "a/b/y": 2, "link": 1}),
        ({"a": None, "a/x": "1234"}, {"a/x": 4, "a/b/y": 2, "link": 1}),
        ({"a": symlink("b")}, {"link": 1}),
        ({"link/z": "123", ".wh.absent": ""}, {"a/x": 1, "a/b/y": 2, "link/z": 3}),
        ({"again": Link("a/b/y"), "a/b": "12345"}, {"a/x": 1, "a/b": 5, "link": 1, "again": 2}),
    ],
)
def test_whiteouts_and_links(upper, expected):
    assert live({"a/x": "1", "a/b/y": "12", "link": Link("a/x")}, upper) == expected


def test_symlinks_are_followed_within_the_image_and_loops_end():
    files = {"a/x": "1", "b/up": symlink("../../../a"), "c": symlink("/b/up/x"), "loop": symlink("loop")}
    built = Tree([scanned(tar(files))])
    assert built.file("c") == built.file("a/x") is not None
    assert [built.file(path) for path in ("loop", "a", "a/x/y")] == [None] * 3


@given(st.binary(max_size=40), st.integers(1, 9), st.integers(0, 50))
def test_a_stream_is_the_same_however_it_is_cut(prefix, size, place):
    data = prefix + b"marker" + prefix
    stream = Stream(pieces(data, size))
    assert stream.find(b"marker")
    assert stream.position == data.find(b"marker")
    stream.skip_to(place)
    assert b"".join(stream.rest()) == data[max(place, data.find(b"marker")) :]


@pytest.mark.parametrize("size", [1, 13, 10**6])
@pytest.mark.parametrize("strings_last", [False, True])
def test_a_binarys_targets_and_links(size, strings_last):
    decoys = (
        FATBIN_MAGIC
        + b"\xff" * 80
        + b"libcudnn.so.8\0libcudart.so.11.0\0libcurl.so.4\0$ORIGIN/../lib:/opt\0libcuda.so.1\0"
    )
    code = fatbin("sm_80", "compute_80", isa=(8, 7), payload=b"Cuda compilation tools, release 12.8," + fatbin("sm_50"))
    body = bytes(17_000 if size > 1 else 0) + decoys + code + fatbin("sm_90a", "sm_100f") * 2
    assert read_facts("lib.so", pieces(elf(body, ["libc.so.6", "libcudart.so.12"], strings_last), size)) == {
        "groups": [[["compute_80", "sm_80"], 1], [["sm_100f", "sm_90a"], 2]],
        "ptx_isa": "8.7",
        "compiler": "12.8",
        "needed": ["libcudart.so.12"],
        "named": ["libcudnn.so.8"],
        "driver": True,
        "rpath": ["/../lib"],
    }


def test_a_python_file_is_read_and_never_run(tmp_path):
    source = f"open({str(tmp_path / 'ran')!r}, 'w')\n__version__ = '2.8.0'\ncuda = '12.8'\nhip: Optional[str] = None\n"
    assert read_facts("torch/version.py", [source.encode()]) == {"__version__": "2.8.0", "cuda": "12.8"}
    assert list(tmp_path.iterdir()) == []


def test_mutated_binaries_and_layers_get_an_answer_or_a_refusal():
    generator = random.Random(0)
    assert len({check_binary(mutated_binary(generator), generator) for _ in range(400)}) > 1
    assert {check_layer(mutated_layer(generator)) for _ in range(60)} >= {"refused", "native"}
