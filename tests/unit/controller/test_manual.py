"""The manual's links, examples and names are held to the code. test_table.py checks its generated tables."""

import re
from datetime import datetime, timezone

import pytest
import yaml

from ansible_collections.gpugate.host.plugins.module_utils._declare.variables import VARIABLES
from ansible_collections.gpugate.host.plugins.module_utils._images.cuda.fit import Verdict
from ansible_collections.gpugate.host.plugins.module_utils._report.metrics import FAMILIES
from ansible_collections.gpugate.host.plugins.plugin_utils.validation import validate
from support import reference
from support.manual import FENCED, PAGES, PROJECT, blocks, shows

# Before the examples' loans, so that none of them ever ends.
NOW = datetime(2027, 1, 1, tzinfo=timezone.utc)
SOURCES = sorted(
    path
    for folder in ("plugins", "roles", "playbooks", "monitoring", "starter", "examples", "meta", "changelogs")
    for path in (PROJECT / folder).rglob("*")
    if path.suffix in (".py", ".yml", ".yaml", ".j2", ".json", ".cfg", ".md")
)
EXAMPLES = [
    pytest.param(text, id=f"{page.relative_to(PROJECT)}:{number}")
    for page in PAGES
    if page.name != "CONTRIBUTING.md"
    for number, (language, text) in enumerate(blocks(page))
    if language == "yaml"
]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(PROJECT)))


def prose(page):
    return FENCED.sub("", page.read_text())


def links(page):
    return re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page))


def resolves(page, link):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    if not (target.exists() and anchor):
        return target.exists()
    headings = re.findall(r"^#+ (.*)", prose(target), re.M)
    return anchor in (re.sub(r"[^\w -]", "", heading).replace(" ", "-").lower() for heading in headings)


@each_page
def test_links_lead_to_a_file_and_a_heading(page):
    assert [link for link in links(page) if not resolves(page, link)] == []


def test_the_pages_that_code_and_messages_name_exist():
    named = {link for path in SOURCES for link in re.findall(r"\bdocs/[\w/-]+\.md(?:#[\w-]+)?", path.read_text())}
    assert named
    assert [link for link in named if not resolves(PROJECT / "README.md", link)] == []


def test_the_readme_leads_to_every_page():
    linked = {PROJECT / link.partition("#")[0] for link in links(PROJECT / "README.md")}
    assert set(PROJECT.glob("docs/**/*.md")) - linked == set()


def test_every_table_of_the_code_is_in_the_reference():
    marks = re.findall(
        r"<!-- Generated from the table of ([a-z ]+)[: ]", "".join(p.read_text() for p in reference.PAGES)
    )
    assert set(marks) == set(reference.PARTS)


def test_every_verdict_is_explained():
    page = (PROJECT / "docs/reference/images.md").read_text()
    assert [verdict for verdict in Verdict if f"\n| `{verdict.value}` |" not in page] == []


def test_the_manual_names_no_variable_or_metric_that_the_code_lacks():
    text = "".join(page.read_text() for page in PAGES if page.name != "CHANGELOG.md")
    assert set(re.findall(r"(?<!inet )\bgpugate_([a-z_]+[a-z])\b", text)) - {*VARIABLES, *FAMILIES} == set()


def declarations(node):
    """Find the mappings that set our variables, be they a host's or inside an inventory or a play."""
    if isinstance(node, dict) and any(str(key).startswith("gpugate_") for key in node):
        yield node
    elif isinstance(node, (dict, list)):
        for child in node.values() if isinstance(node, dict) else node:
            yield from declarations(child)


def rendered(value):
    """Fill in the templates, as a vault and an inventory would."""
    text = re.sub(r"{{ vault_(\w+) }}", r"https://chat.example/\1", yaml.safe_dump(value, width=1000))
    return yaml.safe_load(text.replace("{{ inventory_hostname }}", "gpu01"))


@pytest.mark.parametrize("text", EXAMPLES)
def test_an_example_passes_validation_with_no_warning(text):
    example = yaml.safe_load(text)
    found = list(declarations(example))
    # A fragment of a repo's entry could not be checked, so each example is whole.
    assert found or "gpu_hosts" in text or "gpugate.host." in text
    for variables in found:
        _repos, findings = validate({"gpugate_repos": [], **variables}, rendered, NOW)
        assert (findings.mistakes, findings.warnings) == ([], [])


def test_printed_output_is_compared_in_order_but_for_times_and_ids():
    printed = "job 3f1c09a7be52 ...\n2027-01-04T09:00:01Z  started"
    assert shows(printed, "job 0123456789ab of alice\n2030-05-06T07:08:09Z started by alice")
    assert not shows(printed, "2030-05-06T07:08:09Z started\njob 0123456789ab")
    assert not shows(printed, "job 0123456789ab\n2030-05-06T07:08:09Z stopped")
