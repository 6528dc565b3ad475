"""The shape of the code that runs on hosts. Run on Python 3.9, this also finds newer syntax in it."""

import ast
import importlib
import json
import subprocess
import sys
from pathlib import Path

import pytest

HOST_CODE = Path(__file__).resolve().parents[2] / "plugins/module_utils"
# Each package may import only those before it. docs/architecture.md lists them in this order.
ORDER = (
    "_base",
    "_system",
    "_declare",
    "_cards",
    "_images",
    "_access",
    "_gate",
    "_repos",
    "_driver",
    "_report",
    "_warden",
    "_migrate",
)


def imports_of(package):
    """Yield each file with each name that it imports. Our own names start with their package, as `_base.files`."""
    for source in sorted((HOST_CODE / package).rglob("*.py")):
        file = source.relative_to(HOST_CODE)
        for node in ast.walk(ast.parse(source.read_text())):
            if isinstance(node, ast.Import):
                yield from ((str(file), alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                parts = [*(file.parts[: -node.level] if node.level else ()), *filter(None, [node.module])]
                yield from ((str(file), ".".join([*parts, alias.name])) for alias in node.names)


def test_the_order_has_every_package_and_the_manual_agrees():
    assert {folder.parent.name for folder in HOST_CODE.glob("*/__init__.py")} == set(ORDER)
    manual = (HOST_CODE.parents[1] / "docs/architecture.md").read_text()
    assert sorted(ORDER, key=lambda package: manual.index(f"\n| `{package}/`")) == list(ORDER)


@pytest.mark.parametrize("package", ORDER)
def test_a_package_imports_only_those_before_it(package):
    later = ORDER[ORDER.index(package) + 1 :]
    assert [(file, name) for file, name in imports_of(package) if name.split(".")[0] in later] == []


@pytest.mark.parametrize("package", ORDER)
def test_a_package_says_what_lives_there(package):
    folders = {source.parent for source in (HOST_CODE / package).rglob("*.py")}
    assert [f for f in folders if not ast.get_docstring(ast.parse((f / "__init__.py").read_text()))] == []


@pytest.mark.parametrize("package", ORDER)
def test_host_code_loads_and_needs_only_the_standard_library_pyyaml_and_h11(package):
    for source in (HOST_CODE / package).rglob("[!_]*.py"):
        name = ".".join(source.relative_to(HOST_CODE).with_suffix("").parts)
        importlib.import_module(f"ansible_collections.gpugate.host.plugins.module_utils.{name}")
    others = {name.split(".")[0] for _file, name in imports_of(package)} - {*ORDER, "yaml", "h11"}
    # With no site-packages, only the standard library can be found.
    script = "import importlib.util as u, sys; print(*(name for name in sys.argv[1:] if not u.find_spec(name)))"
    unknown = subprocess.run([sys.executable, "-IS", "-c", script, *others], capture_output=True, check=True)
    assert unknown.stdout.split() == []


def test_an_older_python_gets_a_failed_result_that_names_the_cure():
    program = "import sys; sys.version_info = (3, 8, 10); import module_utils._declare.repos"
    run = subprocess.run([sys.executable, "-c", program], cwd=HOST_CODE.parent, capture_output=True, check=False)
    result = json.loads(run.stdout)
    assert (run.returncode, result["failed"]) == (1, True)
    assert "is 3.8. Install a newer one on the host, and set ansible_python_interpreter" in result["msg"]
