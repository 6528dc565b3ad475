import json
import shutil

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._base.changes import Changes
from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._cards import cdi_format, specs
from ansible_collections.gpugate.host.plugins.module_utils._cards.catalog import Device, Node, read_catalog
from ansible_collections.gpugate.host.plugins.module_utils._cards.gpu import Gpu
from ansible_collections.gpugate.host.plugins.module_utils._cards.inventory import record_inventory
from ansible_collections.gpugate.host.plugins.module_utils._cards.machine import read_machine
from ansible_collections.gpugate.host.plugins.module_utils._cards.refresh import read_ledgerd_settings, set_up_refresh
from ansible_collections.gpugate.host.plugins.module_utils._cards.specs import update_specs
from ansible_collections.gpugate.host.plugins.module_utils._cards.staleness import stale_specs
from ansible_collections.gpugate.host.plugins.module_utils._declare.settings import read_section
from ansible_collections.gpugate.host.plugins.module_utils._declare.variables import SpecSettings
from lab.rootfs.usr.local.lib.lab.simulator.machine import from_profile
from support.corpus import corpus
from support.spec_samples import spec

NVIDIA = spec("all", kind="nvidia.com/gpu")
OUTPUT = specs.OUTPUT_VARIABLE


@pytest.fixture
def generator(program):
    def writing(text):
        program("nvidia-ctk", f'cat > "${{3#--output=}}" <<EOF\n{text}EOF')

    return writing


def update(machine, check_mode=False, **settings):
    changes = Changes(check_mode)
    update_specs(machine, SpecSettings(**settings), changes)
    return changes


def names(root):
    return list(read_catalog(root / "etc/cdi", (26, 1)).devices)


def test_own_specs_follow_the_hardware(build, root):
    machine = build(from_profile("amd"))
    assert update(machine, check_mode=True).actions == update(machine).actions
    assert update(machine).actions == []
    card = read_catalog(root / "etc/cdi", (26, 1)).devices["rediacc.io/amd=gpu1"]
    assert [node.path for node in card.nodes + card.shared_nodes] == ["/dev/dri/renderD130", "/dev/kfd"]

    update(machine, amd_kind="example.com/amd")
    assert [name for name in names(root) if "amd" in name] == [f"example.com/amd={n}" for n in ("all", "gpu0", "gpu1")]

    shutil.rmtree(root / "sys")
    shutil.rmtree(root / "dev")
    update(read_machine(root))
    assert list((root / "etc/cdi").iterdir()) == []


def test_someone_elses_names_are_not_defined_again(build, root, put, generator):
    generator(NVIDIA)
    put("/etc/cdi/theirs.yaml", spec("renderD128", kind="rediacc.io/dri"))
    put("/etc/cdi/nvidia.json", NVIDIA)
    warnings = update(build(from_profile("nvidia"))).warnings
    assert names(root) == ["nvidia.com/gpu=all", "rediacc.io/dri=renderD128", "rediacc.io/dri=renderD129"]
    assert "theirs.yaml" in warnings[0]
    assert "nvidia.json" in warnings[1]


def test_the_same_content_is_not_written_again(build, root, generator):
    generator(NVIDIA)
    machine = build(from_profile("nvidia"))
    update(machine)
    first = (root / "etc/cdi/nvidia.yaml").stat()
    assert update(machine).actions == []
    assert (root / "etc/cdi/nvidia.yaml").stat().st_ino == first.st_ino


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ('echo half > "${3#--output=}"; echo \'level=error msg="GPU is lost"\' >&2; exit 1', "GPU is lost"),
        ('echo "cdiVersion: 9.0.0" > "${3#--output=}"', "Docker would reject the new spec"),
        ("true", "wrote no spec"),
    ],
)
def test_a_failed_generation_keeps_the_old_spec(build, put, program, script, cause):
    program("nvidia-ctk", script)
    old = put("/etc/cdi/nvidia.yaml", NVIDIA)
    (warning,) = update(build(from_profile("nvidia"))).warnings
    assert cause in warning
    assert old.read_text() == NVIDIA


def test_the_cause_of_every_real_failure():
    endings = {
        "driver-not-loaded": "Driver Not Loaded",
        "gpu-node-missing": '"0": invalid device, empty device edits',
        "mig-enabled-no-instances": '"all": invalid device, empty device edits',
        "no-driver": "ERROR_LIBRARY_NOT_FOUND",
        "one-of-two-gpus-lost": "GPU is lost",
        "version-mismatch": "Driver/library version mismatch",
        "wsl-mode-no-dxcore": "failed to initialize dxcore context",
        "wsl-non-nvidia-adapter": "libcuda.so.1.1: not found",
        "zero-gpus": '"all": invalid device, empty device edits',
    }
    for case in corpus("hosts/ctk-failures").glob("*.rc"):
        assert specs.failure_in(case.with_suffix(".stderr").read_text()).endswith(endings.pop(case.stem))
    assert endings == {}


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        ('level=error msg="first"\nlevel=fatal msg="no \\"0\\"."\nlevel=info msg="bye"\n', 'no "0"'),
        ("starting\nSegmentation fault\n", "Segmentation fault"),
        ("", "nothing, and wrote no spec"),
    ],
)
def test_the_cause_of_a_failure_is_its_last_error(log, cause):
    assert specs.failure_in(log) == cause


def test_the_refresh_settings_are_read_as_written_or_refused_with_the_cure(build, root):
    settings, file = SpecSettings("false", "a.org/dri", "a.org/amd"), root / "etc/gpugate/cdi-refresh.json"
    set_up_refresh(build(from_profile("none")), settings, "/usr/bin/python3", Changes(False))
    assert read_ledgerd_settings(file) == settings
    for spoil in (lambda: file.write_text("[]"), file.unlink):
        spoil()
        with pytest.raises(GpugateError, match=r"Run site\.yml"):
            read_ledgerd_settings(file)


def test_wsl_generates_in_its_own_mode_with_the_refresh_units_settings(build, root, put, generator):
    generator(NVIDIA + "# $4 $LD_LIBRARY_PATH $FLAGS\n")
    put(str(specs.ENV_FILE), 'FLAGS="a b; c"\n')
    update(build(from_profile("wsl")))
    assert (root / "etc/cdi/nvidia.yaml").read_text().endswith("# --mode=wsl /usr/lib/wsl/lib a b; c\n")


def test_check_mode_needs_no_pyyaml_and_writes_nothing(build, root, put, generator, monkeypatch):
    generator(NVIDIA)
    put("/etc/cdi/theirs.yaml", spec())
    monkeypatch.setattr(cdi_format, "HAS_YAML", False)
    machine = build(from_profile("nvidia"))
    before = sorted(root.rglob("*"))
    assert f"write {root}/etc/cdi/nvidia.yaml" in update(machine, check_mode=True).actions
    assert "PyYAML" in record_inventory(machine, root / "inventory.json", 5, Changes(True))["problems"][-1]
    assert sorted(root.rglob("*")) == before


@pytest.mark.parametrize(
    ("choice", "generates", "is_kept"), [("auto", True, False), ("auto", False, True), ("false", True, True)]
)
def test_the_volatile_spec_goes_only_once_it_is_replaced(build, put, program, generator, choice, generates, is_kept):
    generator(NVIDIA) if generates else program("nvidia-ctk", "exit 1")
    put("/lib/systemd/system/nvidia-cdi-refresh.service")
    volatile, env_file = put("/run/cdi/nvidia.yaml", NVIDIA), put(str(specs.ENV_FILE), "A=b\n")
    env_file.chmod(0o600)
    set_up_refresh(build(from_profile("nvidia")), SpecSettings(choice), "/usr/bin/python3", Changes(False))
    assert volatile.exists() == is_kept
    assert (OUTPUT in env_file.read_text()) == (choice != "false")
    assert env_file.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", "{line}\n"),
        (f"# {OUTPUT}=/x\nA=b", f"# {OUTPUT}=/x\nA=b\n{{line}}\n"),
        (f'A=b\n {OUTPUT} = "/x"\r\nC=d\n', "A=b\n{line}\r\nC=d\n"),
        (f"{OUTPUT}=/etc/cdi/nvidia.yaml\n{OUTPUT}=/x\n", "{line}\n{line}\n"),
        (f"{OUTPUT}='/etc/cdi/nvidia.yaml'\n", f"{OUTPUT}='/etc/cdi/nvidia.yaml'\n"),
        ("A=b\\\n", "A=b\\\n\n{line}\n"),
    ],
)
def test_the_env_file_keeps_its_other_lines(before, after):
    changed = specs.with_output(before, "/etc/cdi/nvidia.yaml")
    assert changed == after.format(line=f"{OUTPUT}=/etc/cdi/nvidia.yaml")
    assert specs.with_output(changed, "/etc/cdi/nvidia.yaml") == changed


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"install_nvidia_toolkit": "maybe"}, "gpugate_install_nvidia_toolkit: 'maybe' is not one of"),
        ({"dri_kind": "dri"}, "gpugate_dri_kind: 'dri' is not a CDI kind"),
        ({"amd_kind": "nvidia.com/gpu"}, "belongs to NVIDIA's spec"),
        ({"amd_kind": "a.b/dri"}, "is also gpugate_dri_kind"),
    ],
)
def test_bad_settings(given, message):
    with pytest.raises(GpugateError, match=message):
        read_section(SpecSettings, {"dri_kind": "a.b/dri", "amd_kind": "a.b/amd", **given})


@pytest.mark.parametrize(
    ("node", "mount", "reason"),
    [
        (Node("/dev/null", 1, 3), "/", None),
        (Node("/dev/null", None, None), "/", None),
        (Node("/dev/null", 510, 3), "/", "it gives /dev/null the numbers 510:3, and the node has 1:3"),
        (Node("/dev/no-such-node", None, None), "/", "/dev/no-such-node is missing"),
        (Node("/dev/null", 1, 3), "/no/such/socket", "/no/such/socket is missing"),
        (Node("/dev/zero", 1, 5), "/", "it gives GPU-a the node /dev/zero, which is another card's"),
    ],
)
def test_staleness(node, mount, reason):
    gpus = [Gpu("nvidia", "A", uuid="GPU-a"), Gpu("nvidia", "B", uuid="GPU-b", device_nodes=("/dev/zero",))]
    assert stale_specs([Device("a.b/c=GPU-a", "file", (node,), (), (mount,))], gpus).get("file") == reason


def test_an_inventory_changes_with_the_hardware_and_not_with_time(build, root, put):
    machine, path = build(from_profile("amd")), put("/inventory.json", '{\n  "cdi_devices": [\n    "cut sh')

    def record():
        changes = Changes(check_mode=False)
        return record_inventory(machine, path, 5, changes), changes.to_result()["changed"]

    first, changed = record()
    assert changed

    path.write_text(json.dumps({**first, "recorded_at": "2020-01-01T00:00:00Z"}))
    assert not record()[1]
    assert json.loads(path.read_text())["recorded_at"] >= first["recorded_at"]
    assert path.stat().st_mode & 0o777 == 0o644

    update(machine)
    put("/etc/cdi/broken.yaml", "[")
    third, changed = record()
    assert changed
    assert third["gpus"][1]["cdi_names"] == [
        "rediacc.io/amd=all",
        "rediacc.io/amd=gpu0",
        "rediacc.io/dri=renderD129",
    ]
    assert "broken.yaml: it is not valid YAML" in third["problems"][0]
