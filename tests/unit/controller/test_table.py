"""What comes from the table of variables."""

import re
from pathlib import Path

import pytest
from ansible.parsing.dataloader import DataLoader
from ansible.template import Templar

from ansible_collections.gpugate.host.plugins.lookup.variables import LookupModule
from ansible_collections.gpugate.host.plugins.module_utils._declare.settings import read_variable
from ansible_collections.gpugate.host.plugins.module_utils._declare.variables import PLAYBOOKS, VARIABLES
from support.generate import FILES, PROJECT, current_text

PARTS = {part for parts in PLAYBOOKS.values() for part in parts}


@pytest.mark.parametrize("file", FILES, ids=lambda file: str(file.relative_to(PROJECT)))
def test_what_is_generated_is_current(file):
    assert "Generated from the table" in file.read_text()
    assert file.read_text() == current_text(file), "Run python tests/support/generate.py."


def test_the_reference_has_every_variable_once():
    page = (PROJECT / "docs/reference/variables.md").read_text()
    listed = re.findall(r"^\| `(gpugate_\w+|persistenced_\w+)` \|", page, re.M)
    assert sorted(listed) == sorted(row.variable for row in VARIABLES.values())


def test_rows_and_tasks_name_the_same_parts_of_playbooks():
    sources = "".join(map(Path.read_text, [*PROJECT.glob("roles/**/*.yml"), *PROJECT.glob("playbooks/*.yml")]))
    assert set(re.findall(r"'gpugate.host.variables', '(\w+)'", sources)) == PARTS
    assert {part for row in VARIABLES.values() for part in row.read_by.split()} == PARTS
    assert [name for name, row in VARIABLES.items() if not row.read_by.strip()] == []


def test_a_default_that_is_typed_out_reads_as_the_default():
    typed = {name: read_variable(name, row.typed_default) for name, row in VARIABLES.items()}
    assert typed == {name: row.default for name, row in VARIABLES.items()}


def look_up(part, typed, **options):
    loader = DataLoader()
    return LookupModule(loader, Templar(loader)).run([part], typed, **options)[0]


def test_a_role_gets_its_own_variables_with_their_defaults_and_no_others():
    given = look_up("grants", {"gpugate_repos": [], "gpugate_accept_moved_cards": "y", "gpugate_mtu": 10})
    assert (given["on_revoke"], given["drain"], given["accept_moved_cards"]) == ("report", [], True)
    assert "mtu" not in given


def test_the_secrets_are_a_proxys_urls_however_it_is_written():
    typed = {
        "gpugate_proxy": {"HTTP": " http://u:one@h", "https": None, "No-Proxy": ["localhost"]},
        "gpugate_build_proxy": "http://u:two@h",
        "gpugate_registry_mirrors": ["https://m.test"],
    }
    assert look_up("gate", typed, secrets=True) == ["http://u:one@h", "http://u:two@h"]


def test_a_webhooks_url_is_a_secret_and_its_events_are_not():
    typed = {"gpugate_notify": [{"URL": "https://chat.test/abc", "events": ["default", "jobs"]}]}
    assert look_up("gate", typed, secrets=True) == ["https://chat.test/abc"]
