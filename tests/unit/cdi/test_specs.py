import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._cards import catalog as specs
from ansible_collections.gpugate.host.plugins.module_utils._cards import cdi_format
from ansible_collections.gpugate.host.plugins.module_utils._cards.catalog import Node, devices_of, read_catalog
from ansible_collections.gpugate.host.plugins.module_utils._system.engine.programs import (
    newest_spec_version,
    parse_engine_version,
)
from support.corpus import corpus
from support.spec_samples import NAMED, REJECTED, spec

CARD_0 = "GPU-11111111-aaaa-4bbb-8ccc-000000000000"
CARD_1 = "GPU-22222222-aaaa-4bbb-8ccc-000000000001"


def catalog_of(folder, files, engine=(26, 1, 5)):
    for name, text in files.items():
        (folder / name).write_text(text)
    return read_catalog(folder, engine)


def corpus_catalog(folder, file):
    shutil.copy(corpus(f"hosts/{file}"), folder)
    return read_catalog(folder, (26, 1, 5))


@pytest.mark.parametrize("case", ["ctk-1gpu", "ctk-2gpu-drm-persistenced", "ctk-mig", "ctk-wsl"])
def test_names_are_those_that_the_real_tool_lists(tmp_path, case):
    catalog = corpus_catalog(tmp_path, f"{case}/nvidia.yaml")
    assert list(catalog.devices) == corpus(f"hosts/{case}/cdi-list.stdout").read_text().split()
    assert catalog.problems == ()


@pytest.mark.parametrize(
    ("file", "kind", "devices"),
    [
        ("ctk-1gpu/nvidia.json", "nvidia.com/gpu", ["0", CARD_0, "all"]),
        ("ctk-1gpu/no-uvm-nodes.yaml", "nvidia.com/gpu", ["0", CARD_0, "all"]),
        ("ctk-1gpu/type-index.yaml", "nvidia.com/gpu", ["all", "gpu0"]),
        ("ctk-2gpu-drm-persistenced/no-ipc.yaml", "nvidia.com/gpu", ["0", "1", CARD_0, CARD_1, "all"]),
        ("ctk-2gpu-drm-persistenced/no-additional-gids.yaml", "nvidia.com/gpu", ["0", "1", CARD_0, CARD_1, "all"]),
        ("ctk-mig/type-index.yaml", "nvidia.com/gpu", ["all", "gpu1", "mig0:0", "mig0:1"]),
        ("cdi-public/wsl-0.3.0.yaml", "nvidia.com/gpu", ["all"]),
        ("cdi-public/amd-0.5.0.yaml", "amd.com/gpu", ["0", "1", "all"]),
        ("cdi-public/intel-0.5.0.yaml", "intel.com/gpu", ["gpu0"]),
    ],
)
def test_every_other_real_spec(tmp_path, file, kind, devices):
    assert list(corpus_catalog(tmp_path, file).devices) == [f"{kind}={device}" for device in devices]


def test_nodes_mounts_and_hooks_of_a_real_spec(tmp_path):
    device = corpus_catalog(tmp_path, "ctk-2gpu-drm-persistenced/nvidia.yaml").devices["nvidia.com/gpu=1"]
    assert device.nodes == (
        Node("/dev/nvidia0", 195, 0),
        Node("/dev/dri/card1", 226, 1),
        Node("/dev/dri/renderD128", 226, 128),
    )
    assert Node("/dev/nvidia-uvm", 240, 0) in device.shared_nodes
    assert device.mounts[0] == "/run/nvidia-persistenced/socket"
    assert device.hooks == ("/usr/bin/nvidia-cdi-hook",)


def test_only_host_paths_count(tmp_path):
    edits = """{deviceNodes: [{path: /dev/inside, hostPath: /dev/outside, minor: 4}],
        hooks: [{hookName: startContainer, path: /bin/inside}],
        mounts: [{hostPath: tmpfs, containerPath: /a, type: tmpfs}, {hostPath: /b, containerPath: /c}]}"""
    device = catalog_of(tmp_path, {"a.yaml": spec(edits=edits)}).devices["example.com/gpu=one"]
    assert (device.nodes, device.mounts, device.hooks) == ((Node("/dev/outside", None, None),), ("/b",), ())


@pytest.mark.parametrize(("text", "name"), NAMED)
def test_a_name_is_what_the_engine_makes_of_it(tmp_path, text, name):
    assert list(catalog_of(tmp_path, {"a.yaml": text}).devices) == [f"example.com/gpu={name}"]


@pytest.mark.parametrize(("text", "reason"), REJECTED)
def test_a_rejected_file_is_reported_and_hides_no_other(tmp_path, text, reason):
    catalog = catalog_of(tmp_path, {"bad.yaml": text, "good.yaml": spec()})
    assert list(catalog.devices) == ["example.com/gpu=one"]
    (problem,) = catalog.problems
    assert problem.file == str(tmp_path / "bad.yaml")
    assert reason in problem.reason


def test_a_version_counts_against_the_installed_engine(tmp_path):
    files = {"new.yaml": spec(version="1.0.0")}
    assert catalog_of(tmp_path, files, (28, 0, 4)).problems[0].names == ("example.com/gpu=one",)
    assert list(catalog_of(tmp_path, files, (28, 1, 0)).devices) == ["example.com/gpu=one"]


@pytest.mark.parametrize(
    ("printed", "newest"),
    [
        ("25.0.16", (0, 6, 0)),
        ("25.0.17", (0, 8, 0)),
        ("26.0.2", (0, 6, 0)),
        ("26.1.5+dfsg1", (0, 7, 0)),
        ("27.4.0-rc.1", (0, 8, 0)),
        ("29.1.3", (1, 0, 0)),
        ("29.2.0", (1, 1, 0)),
        ("dev", (1, 1, 0)),
    ],
)
def test_newest_version_of_each_engine(printed, newest):
    assert newest_spec_version(parse_engine_version(f"Docker version {printed}, build 411e817")) == newest


def test_a_name_in_two_files_resolves_to_neither(tmp_path):
    catalog = catalog_of(tmp_path, {"a.yaml": spec("one", "two"), "b.yaml": spec("two")})
    assert list(catalog.devices) == ["example.com/gpu=one"]
    (problem,) = catalog.problems
    assert problem.names == ("example.com/gpu=two",)
    assert problem.file.endswith("a.yaml")
    assert "b.yaml" in problem.reason


def test_which_files_are_specs(tmp_path):
    (tmp_path / "folder.yaml").mkdir()
    (tmp_path / "link.yaml").symlink_to("target.bak")
    (tmp_path / "dangling.yaml").symlink_to("nothing")
    files = {".dot.yaml": "a", "yaml.json": "b", "target.bak": "c", "short.yml": "d", "folder.yaml/deep.yaml": "e"}
    catalog = catalog_of(tmp_path, {file: spec(name) for file, name in files.items()})
    assert [name[-1] for name in catalog.devices] == ["a", "b", "c"]
    assert catalog.problems == ()


def test_pyyaml_is_needed_only_for_a_spec_in_yaml(tmp_path, monkeypatch):
    as_json = json.dumps(cdi_format.parse(spec()), indent="\t")
    monkeypatch.setattr(cdi_format, "HAS_YAML", False)
    assert read_catalog(tmp_path / "absent").devices == {}
    assert list(catalog_of(tmp_path, {"a.json": as_json}).devices) == ["example.com/gpu=one"]
    with pytest.raises(GpugateError, match="install python3-yaml"):
        catalog_of(tmp_path, {"b.yaml": spec()})


@given(st.data())
def test_a_damaged_spec_is_accepted_or_rejected_and_never_crashes(data):
    text = spec("0", "1:0")
    start = data.draw(st.integers(0, len(text)))
    damage = data.draw(st.text("[]{}:,-&*!?<'\"\n\t 0a\0", max_size=4))
    try:
        devices = devices_of(cdi_format.parse(text[:start] + damage + text[start + data.draw(st.integers(0, 9)) :]), "")
    except cdi_format.InvalidSpecError:
        return
    assert devices
    assert all(isinstance(node.path, str) for device in devices for node in device.nodes)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (spec(kind="example.com/gpu.big"), "a dot in the kind's class needs cdiVersion 0.6.0"),
        (spec(edits="{deviceNodes: {path: /dev/null}}"), "`devices[0].containerEdits.deviceNodes` must be a list"),
        (spec(edits="{<<: text, env: [A=b]}"), "`<<` is given something that is not a mapping"),
    ],
)
def test_a_spec_of_the_wrong_shape_is_a_problem(tmp_path, text, reason):
    catalog = catalog_of(tmp_path, {"bad.yaml": text})
    assert (catalog.devices, [reason in problem.reason for problem in catalog.problems]) == ({}, [True])


def test_a_file_that_vanishes_or_cannot_be_read_hides_no_other(tmp_path, monkeypatch):
    (tmp_path / "folder.yaml").mkdir()
    listed = [tmp_path / name for name in ("folder.yaml", "gone.yaml", "good.yaml")]
    monkeypatch.setattr(specs, "spec_files", lambda _folder: listed)
    catalog = catalog_of(tmp_path, {"good.yaml": spec()})
    assert list(catalog.devices) == ["example.com/gpu=one"]
    assert ["cannot be read" in problem.reason for problem in catalog.problems] == [True]
