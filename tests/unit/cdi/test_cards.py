import shutil

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._cards.catalog import CardMap, overlap, read_catalog
from support.cards import card_map, catalog, nvidia_names
from support.corpus import corpus


def from_corpus(spec, folder):
    shutil.copy(corpus(f"hosts/{spec}"), folder)
    return CardMap(read_catalog(folder), {}, ())


@pytest.mark.parametrize(
    ("spec", "first", "second", "conflict"),
    [
        ("ctk-2gpu-drm-persistenced/nvidia.yaml", "0", "1", False),
        ("ctk-2gpu-drm-persistenced/nvidia.yaml", "0", "GPU-11111111-aaaa-4bbb-8ccc-000000000000", True),
        ("ctk-2gpu-drm-persistenced/nvidia.yaml", "1", "GPU-11111111-aaaa-4bbb-8ccc-000000000000", False),
        ("ctk-2gpu-drm-persistenced/nvidia.yaml", "1", "all", True),
        ("ctk-mig/nvidia.yaml", "0:0", "0:1", False),
        ("ctk-mig/nvidia.yaml", "0:0", "1", False),
        ("ctk-mig/nvidia.yaml", "0:0", "MIG-33333333-aaaa-5bbb-8ccc-000000000000", True),
        ("ctk-mig/nvidia.yaml", "0:1", "all", True),
        ("ctk-mig/type-index.yaml", "mig0:0", "mig0:1", False),
        ("ctk-wsl/nvidia.yaml", "all", "all", True),
        ("cdi-public/amd-0.5.0.yaml", "0", "1", False),
        ("cdi-public/amd-0.5.0.yaml", "1", "all", True),
    ],
)
def test_real_specs(spec, first, second, conflict, tmp_path):
    cards = from_corpus(spec, tmp_path)
    kind = next(iter(cards.names)).partition("=")[0]
    assert bool(overlap(cards.of_name(f"{kind}={first}"), cards.of_name(f"{kind}={second}"))) == conflict


def test_a_render_node_is_its_card_with_or_without_the_kernels_word():
    names = nvidia_names(["GPU-a", "GPU-b"], {"GPU-a": 1, "GPU-b": 0})
    for kernel in ({}, {"/dev/dri/renderD129": "pci-0000:01:00.0"}):
        assert card_map(names, kernel).of_name("rediacc.io/dri=renderD129") == {"GPU-a"}


def test_the_kernel_overrules_a_stale_spec():
    names = nvidia_names(["GPU-a", "GPU-b"], {"GPU-a": 0, "GPU-b": 1})
    assert card_map(names, {"/dev/nvidia0": "GPU-b", "/dev/nvidia1": "GPU-a"}).of_name("nvidia.com/gpu=GPU-a") == {
        "GPU-b"
    }


def test_a_card_keeps_its_identity_as_the_evidence_improves():
    cards = card_map({}, {"/dev/dri/renderD128": "pci-0000:01:00.0", "pci-0000:01:00.0": "GPU-a"})
    assert cards.best_name("/dev/dri/renderD128") == cards.best_name("pci-0000:01:00.0") == "GPU-a"


def test_a_card_among_the_top_level_edits_counts():
    cards = CardMap(catalog({"x.org/y=z": []}, shared=["/dev/nvidia0", "/dev/fuse"]), {"/dev/nvidia0": "GPU-a"}, ())
    assert cards.of_name("x.org/y=z") == {"GPU-a"}


def test_a_device_without_nodes_stands_for_itself():
    assert card_map({"x.org/licence=seat": []}).reached_now("x.org/licence=seat") == {"x.org/licence=seat"}


def test_only_nodes_that_exist_are_reached():
    names = nvidia_names(["GPU-a", "GPU-b"], {"GPU-a": 0, "GPU-b": 1})
    cards = card_map(names, absent=names["nvidia.com/gpu=1"])
    assert cards.reached_now("nvidia.com/gpu=all") == {"GPU-a"}
    assert not cards.reached_now("nvidia.com/gpu=1")
