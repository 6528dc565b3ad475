import pytest

from ansible_collections.gpugate.host.plugins.module_utils._cards import smi
from ansible_collections.gpugate.host.plugins.module_utils._cards.gpu import MigInstance
from support.corpus import corpus

A5000 = ("NVIDIA RTX A5000", "NVIDIA RTX", "590.44.01", "13.1", 24564)
REPORTS = {
    "COMPOSED-gb10-na-memory": [("NVIDIA GB10", None, "580.95.05", None, None, "000f:01:00.0", "/dev/nvidia0")],
    "a100-sxm4-v12": [("NVIDIA A100-SXM4-80GB", "NVIDIA", "535.54.03", "12.2", 81920, "0000:01:00.0", "/dev/nvidia1")],
    "dual_a5000-v13": [(*A5000, "0000:81:00.0", "/dev/nvidia1"), (*A5000, "0000:c1:00.0", "/dev/nvidia0")],
    "gtx-1070-ti": [("GeForce GTX 1070 Ti", None, None, None, 4096, "0000:01:00.0")],
    "rtx-3060-v12": [
        ("NVIDIA GeForce RTX 3060", "GeForce", "570.124.04", "12.8", 12288, "0000:2d:00.0", "/dev/nvidia0")
    ],
    "rtx-3080-v12": [("NVIDIA GeForce RTX 3080", "GeForce", "536.40", "12.2", 10240, "0000:04:00.0")],
    "tesla-t4": [("Tesla T4", "NVIDIA", "515.105.01", "11.7", 15360, "0000:00:1e.0", "/dev/nvidia0")],
}


def text(file):
    return corpus(f"hosts/{file}").read_text()


def test_every_real_report():
    def facts(gpu):
        versions = (gpu.driver_version, gpu.cuda_version)
        return (gpu.name, gpu.brand, *versions, gpu.memory_mib, gpu.pci_address, *gpu.device_nodes)

    reports = {file.stem: smi.read_report(file.read_text()) for file in corpus("hosts/smi-xml").iterdir()}
    assert {stem: [facts(gpu) for gpu in gpus] for stem, gpus in reports.items()} == REPORTS
    assert reports["tesla-t4"][0].uuid == "GPU-a0000005-0000-4000-8000-000000000005"
    assert reports["a100-sxm4-v12"][0].mig_instances == tuple(MigInstance(n, n + 3, 0, 19968) for n in range(4))


def test_a_report_among_warnings_is_read_and_a_cut_one_is_not():
    report = text("smi-xml/tesla-t4.xml")
    assert len(smi.read_report(f"WARNING: infoROM is corrupted\n{report}\nmore words")) == 1
    assert smi.read_report(report[:900]) is None


@pytest.mark.parametrize(
    ("case", "driver", "cuda", "capability", "memory"),
    [
        ("h100-mig-590", "590.48.01", "13.1", "9.0", "81559 MiB"),
        ("l40s-595", "595.80", "13.2", "8.9", "46068 MiB"),
        ("rtx2080s-610", "610.57.04", "13.3", "7.5", "8192 MiB"),
    ],
)
def test_versions_and_queries(case, driver, cuda, capability, memory):
    assert smi.read_versions(text(f"smi-text/{case}/version.txt")) == (driver, cuda)
    assert smi.read_query(text(f"smi-text/{case}/query-gpu-all.csv"))[0]["compute_cap"] == capability
    assert smi.read_query(text(f"smi-text/{case}/query-gpu-cut.csv"))[0]["memory.total [MiB]"] == memory


def test_what_the_driver_cannot_say_is_none():
    assert smi.read_query(text("smi-text/gb10/query-gpu.csv"))[0]["memory.total [MiB]"] is None
    assert smi.read_query('Field "compute_cap" is not a valid field to query.\n') == []


def test_mig_listings():
    listed = smi.read_mig_listing(text("smi-text/h100-mig-590/list.txt"))
    assert [profile for profile, _ in listed.values()] == ["3g.40gb", "2g.20gb", "1g.10gb", "1g.10gb"]
    assert listed["GPU-00000000-0000-0000-0000-000000000000", 3][1] == "MIG-00000003-0000-0000-0000-000000000003"
    for case in ("l40s-595", "rtx2080s-610"):
        assert smi.read_mig_listing(text(f"smi-text/{case}/list.txt")) == {}


@pytest.mark.parametrize(
    ("case", "cards"),
    [
        ("gpu-lost", {"0000:02:00.0": "GPU is lost"}),
        ("gpu-unknown-error", {"0000:07:00.0": "Unknown Error"}),
        ("one-of-two-lost", {"0000:0a:00.0": "Unknown Error"}),
        ("driver-not-loaded", {}),
        ("version-mismatch", {}),
    ],
)
def test_unreachable_cards(case, cards):
    assert smi.unreachable_cards(text(f"smi-failures/{case}.txt")) == cards
