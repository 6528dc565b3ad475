import pytest
import yaml

from ansible_collections.gpugate.host.plugins.module_utils._declare.findings import Findings
from ansible_collections.gpugate.host.plugins.module_utils._declare.repos import as_declared, read_repos
from ansible_collections.gpugate.host.plugins.module_utils._declare.settings import gather_declaration


def findings_of(keys):
    findings = Findings()
    gather_declaration({"repos": yaml.safe_load(f"[{{name: a, {keys}}}]")}, findings)
    return findings


@pytest.mark.parametrize("home", ["~", " ~/ ", "$HOME", "${HOME}/"])
@pytest.mark.parametrize(("key", "homes"), [("writable_paths", "rw"), ("read_only_paths", "ro")])
def test_a_home_is_no_path_and_reads_back(home, key, homes):
    (repo,) = read_repos([{"name": "a", key: [home, "/scratch/"], "groups": "domain users"}])
    assert (getattr(repo, key), repo.homes, repo.groups) == (("/scratch",), homes, ("domain users",))
    assert read_repos([as_declared(repo)]) == (repo,)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("writable_paths: [~, /scratch]", 'write "~" in quotes'),
        ("writable_paths: ['~/.cache']", 'Write "~" alone'),
        ("writable_paths: [/home]", 'Write "~" for each'),
        *((f"writable_paths: [{path}]", "may not write as root") for path in ("/usr/local/bin", "/var", "/srv", "/")),
        ("writable_paths: [/a], read_only_paths: [/a]", "Keep one of the two"),
        ("writable_paths: [/a]}, {name: b, read_only_paths: [/a/b]", "could swap it for a link"),
        ("groups: ['ml, interns']", "not one group's name"),
        ("groups: [gpugate-b]", "gpugate manages the group"),
        ("group: [ml]", "Did you mean groups?"),
    ],
)
def test_a_mistake_is_named_once_with_its_cure(keys, words):
    (mistake,) = findings_of(keys).mistakes
    assert words in mistake


@pytest.mark.parametrize(
    ("keys", "words"), [("writable_paths: ~", "in quotes"), ("writable_paths: /a:rw", "one folder")]
)
def test_a_doubt_is_a_warning(keys, words):
    findings = findings_of(keys)
    assert (findings.mistakes, words in findings.warnings[0]) == ([], True)
