"""Run on Python 3.9, this finds newer syntax in host code that no other unit test loads."""

import importlib
import json
import subprocess
import sys
from pathlib import Path

import pytest

HOST_CODE = Path(__file__).resolve().parents[2] / "plugins/module_utils"
SOURCES = sorted(source.relative_to(HOST_CODE) for source in HOST_CODE.rglob("[!_]*.py"))


@pytest.mark.parametrize("package", sorted({source.parts[0] for source in SOURCES}))
def test_host_code_loads_and_needs_nothing_of_ansible(package):
    for source in (source for source in SOURCES if source.parts[0] == package):
        name = ".".join(source.with_suffix("").parts)
        module = importlib.import_module(f"ansible_collections.gpugate.host.plugins.module_utils.{name}")
        origins = {getattr(value, "__module__", None) or "" for value in vars(module).values()}
        assert [origin for origin in origins if origin.startswith("ansible.")] == [], name


def test_an_older_python_gets_a_failed_result_that_names_the_cure():
    program = "import sys; sys.version_info = (3, 8, 10); import module_utils._declaration.repos"
    run = subprocess.run([sys.executable, "-c", program], cwd=HOST_CODE.parent, capture_output=True, check=False)
    result = json.loads(run.stdout)
    assert (run.returncode, result["failed"]) == (1, True)
    assert "is 3.8. Install a newer one on the host, and set ansible_python_interpreter" in result["msg"]
