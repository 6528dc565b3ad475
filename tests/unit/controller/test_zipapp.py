import io
import subprocess
import sys
import zipfile

import pytest

from ansible_collections.gpugate.host.plugins.plugin_utils.zipapp import build


def members(program):
    return zipfile.ZipFile(io.BytesIO(build(program))).infolist()


@pytest.mark.parametrize(
    ("program", "entry", "flags"),
    [("gate", "_gate.main", "-IS"), ("agent", "_agent", "-I"), ("refresher", "_cards.refresh", "-I")],
)
def test_a_program_holds_all_that_it_imports_and_nothing_of_ansible(program, entry, flags, tmp_path):
    (tmp_path / "p.pyz").write_bytes(build(program))
    script = f"import sys; sys.path.insert(0, 'p.pyz'); import gpugate.{entry}; print('ansible' in sys.modules)"
    loaded = subprocess.run([sys.executable, flags, "-c", script], cwd=tmp_path, capture_output=True, check=True)
    assert loaded.stdout == b"False\n"


def test_the_gate_has_no_timestamps_carries_h11s_licence_and_leaves_out_the_hosts_code():
    assert {member.date_time for member in members("gate")} == {(1980, 1, 1, 0, 0, 0)}
    names = [member.filename for member in members("gate")]
    assert "h11/LICENSE.txt" in names
    assert not [name for name in names if name.startswith(("gpugate/_repos/", "gpugate/_report/", "gpugate/_warden/"))]


def test_the_gate_holds_no_reader_of_layers():
    assert [member.filename for member in members("gate") if "/layers/" in member.filename] == []


def test_the_agent_loads_no_image_code_until_it_is_asked_about_an_image(tmp_path):
    (tmp_path / "p.pyz").write_bytes(build("agent"))
    assert "gpugate/_images/layers/scan.py" in [member.filename for member in members("agent")]
    script = "import sys; sys.path.insert(0, 'p.pyz'); import gpugate._agent; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-I", "-c", script], cwd=tmp_path, capture_output=True, check=True)
    assert [name for name in loaded.stdout.split() if name.startswith(b"gpugate._images")] == []
