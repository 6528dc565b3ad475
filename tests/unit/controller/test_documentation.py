"""Stands in for the sanity check `validate-modules`, which needs the network."""

import importlib
import re
from pathlib import Path

import pytest
import yaml

from ansible_collections.gpugate.host.plugins.module_utils._declare.variables import VARIABLES

PROJECT = Path(__file__).resolve().parents[3]
PLUGINS = "ansible_collections.gpugate.host.plugins"
MODULES = sorted(path.stem for path in (PROJECT / "plugins/modules").glob("*.py"))


def documented_options(documentation):
    options = documentation.get("options", {})
    for reference in documentation["extends_documentation_fragment"]:
        name, _, part = reference.removeprefix("gpugate.host.").partition(".")
        fragment = importlib.import_module(f"{PLUGINS}.doc_fragments.{name}").ModuleDocFragment
        for option, terms in yaml.safe_load(getattr(fragment, part.upper() or "DOCUMENTATION"))["options"].items():
            options[option] = {**terms, **options.get(option, {})}
    return options


def essentials(options, nested):
    return {
        name: {
            **{key: terms.get(key) for key in ("type", "elements", "default")},
            "required": terms.get("required", False),
            "choices": sorted(terms.get("choices", ())),
            "options": essentials(terms.get(nested, {}), nested),
        }
        for name, terms in options.items()
    }


@pytest.mark.parametrize("name", MODULES)
def test_a_modules_documentation_matches_its_arguments(name):
    module = importlib.import_module(f"{PLUGINS}.modules.{name}")
    code = module if hasattr(module, "ARGUMENT_SPEC") else importlib.import_module(f"{PLUGINS}.action.{name}")
    documentation = yaml.safe_load(module.DOCUMENTATION)
    assert documentation["module"] == name
    assert essentials(documented_options(documentation), "suboptions") == essentials(code.ARGUMENT_SPEC, "options")


@pytest.mark.parametrize("name", MODULES)
def test_a_module_is_public_or_says_that_it_is_internal(name):
    documentation = yaml.safe_load(importlib.import_module(f"{PLUGINS}.modules.{name}").DOCUMENTATION)
    marks = {
        documentation["short_description"].startswith("Internal. "),
        "gpugate.host.attributes.internal" in documentation["extends_documentation_fragment"],
    }
    assert marks == {name not in ("cdi_grant", "gpu_inventory", "gpu_info", "cuda_compat_info", "image_layers_info")}


def test_roles_and_playbooks_name_no_variable_that_the_table_lacks():
    sources = [*PROJECT.glob("roles/**/*.yml"), *PROJECT.glob("playbooks/*.yml")]
    used = {name for source in sources for name in re.findall(r"\bgpugate_([a-z_]+[a-z])\b", source.read_text())}
    assert used - set(VARIABLES) == set()
