"""`gpugate free` and `gpugate pick`, on a host in a folder and with a stand-in for ssh."""

import json
import os
import shlex
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._access.ledger import Ledger, write_ledger
from ansible_collections.gpugate.host.plugins.module_utils._access.pool.claims import (
    RUNNING,
    Book,
    Claim,
    claims_path,
    write_book,
)
from ansible_collections.gpugate.host.plugins.module_utils._agent import main
from ansible_collections.gpugate.host.plugins.module_utils._base import paths
from ansible_collections.gpugate.host.plugins.module_utils._cards.sample import Load, Process, write_sample
from ansible_collections.gpugate.host.plugins.module_utils._declare.fleet import FLEET_FILE, Fleet, Peer, Team
from ansible_collections.gpugate.host.plugins.module_utils._declare.grants import POOL, Terms
from ansible_collections.gpugate.host.plugins.module_utils._report.anywhere import offers, survey
from ansible_collections.gpugate.host.plugins.module_utils._report.anywhere.offers import Card, PoolOffer, RepoOffer
from ansible_collections.gpugate.host.plugins.module_utils._report.anywhere.pick import NOWHERE, pick
from ansible_collections.gpugate.host.plugins.module_utils._report.anywhere.survey import Answer, as_json
from lab.process import eventually
from support.load import IDLE, card, job, sample
from support.status import MARKUP, NOW, grant

KIND = "nvidia.com/gpu"
HERS = {"alpha": Team(("alice",))}
REAL_SSH = shutil.which("ssh")
# It notes its arguments, and runs the script that is named after the host.
STAND_IN = """#!/bin/sh
for word; do host=$command; command=$word; done
cd "$(dirname "$0")"; printf '%s\\n' "$@" > "$host.asked"
. "./$host.sh"
"""
CARDS = (card(0), card(1), card(2, name="NVIDIA L40S", memory_mib=46068))


def claim(repo, account, *numbers, count=1, options=""):
    """It holds those cards, or else it waits."""
    name = f"{account}-{len(numbers)}"
    entry = Claim(repo, name, name, f"{KIND}=any:{count}:{'1' * 16}{options}", account=account, queues=True)
    held = {"devices": tuple(f"{KIND}={n}" for n in numbers), "cards": frozenset(f"GPU-{n}" for n in numbers)}
    return replace(entry, state=RUNNING, since=NOW, **held) if numbers else entry


def book(*claims):
    write_book(claims_path(paths.LEDGER), Book(claims))


def pool(*more, cards=3, shares=None, drains=None, **terms):
    grants = [grant(POOL, n, f"GPU-{n}", exclusive=True) for n in range(cards)]
    ledger = Ledger((*grants, *more), Terms(shares or {"alpha": 3, "beta": 3}, **terms))
    write_ledger(paths.LEDGER, replace(ledger, drains=drains or {}))


class Others:
    def __init__(self, folder):
        self.folder, self.peers = folder, []

    def add(self, name, script, teams=HERS, port=""):
        (self.folder / f"{name}.test.sh").write_text(script)
        self.list(Peer(name, f"{name}.test{port}", teams))

    def list(self, peer):
        self.peers.append(peer)
        FLEET_FILE.write(paths.FLEET, Fleet("here", tuple(self.peers)))

    def asked(self):
        return {file.name.partition(".")[0]: file.read_text().splitlines() for file in self.folder.glob("*.asked")}


@pytest.fixture(autouse=True)
def others(host, tmp_path, monkeypatch):
    """Alice is in repo alpha of a host whose three cards are a pool."""
    monkeypatch.setattr(paths, "FLEET", tmp_path / "fleet.json")
    monkeypatch.setattr(survey, "_account", lambda: "alice")
    monkeypatch.setattr(offers, "utc_now", lambda: NOW)
    monkeypatch.delenv("DOCKER_HOST", raising=False)
    pool()
    write_sample(sample(*CARDS))
    paths.gate_socket("alpha").touch()
    FLEET_FILE.write(paths.FLEET, Fleet("here"))
    (folder := tmp_path / "bin").mkdir()
    (folder / "ssh").write_text(STAND_IN)
    (folder / "ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    return Others(folder)


@pytest.fixture
def free(gpugate):
    return lambda *words: {each["host"]: each for each in json.loads(gpugate("free", "-o", "json", *words))["hosts"]}


@pytest.fixture
def offered(free):
    return lambda *words: free(*words)["here"]["repos"][0]["pools"][0]


def says(text):
    return f"printf %s {shlex.quote(text)}"


def answer(name="there", repo="alpha", is_here=False, **terms):
    cards = (Card(f"{KIND}=any", "NVIDIA H100", 81559, True),)
    own = PoolOffer(**{"kind": KIND, "cards": cards, "waiting": 0, "yours_now": 1, "gets_mib": 81559, **terms})
    return Answer(name, is_here, repos=(RepoOffer(repo, "unix:///anywhere", (own,)),))


GOOD = as_json([answer()])


def test_the_table_has_each_sort_of_card_on_each_host(gpugate, others):
    book(claim("beta", "bob", 0, 1, 2, options=":3600s"), claim("beta", "carol"))
    others.add("busy", says(gpugate("free", "--here", "-o", "json")))
    others.add("dead", "echo 'ssh: connect to host dead.test port 22: No route to host' >&2; exit 255")
    book(claim("beta", "bob", 0))
    pool(grant("alpha", 3, "GPU-3"), grant("alpha", 4, "GPU-4"), shares={"alpha": 1, "beta": 1})
    write_sample(sample(*CARDS, card(3), card(4)))
    expected = """\
HOST  REPO   DEVICE              MODEL  SIZE  FREE     WAITING  YOUR JOB
here  alpha  nvidia.com/gpu=any  A100   80G   1 of 2   0        starts now, with at most 1 of the 2
here  alpha  nvidia.com/gpu=any  L40S   45G   1 of 1
here  alpha  nvidia.com/gpu=3    A100   80G   2 of 2   -        granted to the repo; also free: 4
busy  alpha  nvidia.com/gpu=any  A100   80G   0 of 2   1        would wait, up to 1h1m: it needs 1 card, with none free
busy  alpha  nvidia.com/gpu=any  L40S   45G   0 of 1
dead  -      -                   -      -     unknown  unknown  -

Unknown:
  - dead: ssh failed: ssh: connect to host dead.test port 22: No route to host
"""
    assert gpugate("free") == expected


@pytest.mark.parametrize(
    ("words", "cards", "gets_mib", "why_not"),
    [
        ("", 3, 46068, None),
        ("--min-memory 48G", 3, 46068, None),
        ("--min-memory 80gb -n 2", 2, 81920, None),
        ("--model a100", 2, 81920, None),
        ("--model A10", 0, None, "the pool has no card of the model A10"),
        ("--cards 4", 3, None, "the pool has only 3 cards"),
        ("--part 10G", 3, None, "this pool gives whole cards"),
    ],
)
def test_a_job_s_needs_mean_what_its_labels_do(offered, words, cards, gets_mib, why_not):
    found = offered(*words.split())
    assert (len(found["cards"]), found["gets_mib"], found["can_queue"]) == (cards, gets_mib, why_not is None)
    assert found["why_not"] is None if why_not is None else found["why_not"].startswith(why_not)


def test_a_free_card_is_not_hers_beyond_her_own_share(offered):
    pool(per_person={"alpha": 1})
    book(claim("alpha", "bob", 0))
    assert offered()["yours_now"] == 1
    book(claim("alpha", "alice", 0))
    found = offered()
    assert (found["yours_now"], found["can_queue"], found["wait_seconds"]) == (0, True, None)
    assert found["why_not"] == "alice may hold 1 card of the pool, and holds 1"


def test_a_card_that_is_kept_for_a_large_job_is_hers_only_for_a_short_one(offered):
    book(claim("beta", "bob", 0, options=":7200s"), claim("alpha", "carol", count=3))
    assert offered()["why_not"] == "it is the turn of container carol-0 of repo alpha first"
    assert offered("--time", "1h")["why_not"] is None


def test_a_borrowed_card_is_free_and_a_part_fits_beside_another(offered):
    pool(cards=1, parts=True)
    book(claim("beta", "bob", 0, options=":borrow"))
    assert (offered()["displaces"], offered()["gets_mib"]) == (True, 81920)
    book(claim("beta", "bob", 0, options=":part40960"))
    assert [offered(*words)["yours_now"] for words in ([], ["--part=40G"], ["--part=41G"])] == [0, 1, 0]


def test_a_card_that_is_drained_or_used_outside_the_gate_is_not_free(offered):
    pool(drains={f"{KIND}=0": frozenset({"GPU-0"})})
    write_sample(sample(card(0), card(1, Load(90, 9000, processes=(Process(1, 9000, account="eve"),))), CARDS[2]))
    assert [each["free"] for each in offered()["cards"]] == [False, False, True]
    assert offered("-n2")["can_queue"] is False


def test_with_no_warden_no_job_starts(host, offered):
    host.units = set()
    assert (offered()["yours_now"], offered()["can_queue"], "is not running" in offered()["why_not"]) == (
        0,
        False,
        True,
    )


def test_granted_cards_are_free_while_empty_and_unknown_with_no_recent_sample(free):
    pool(grant("alpha", "all", "GPU-0", "GPU-1", "GPU-2"), grant("alpha", 1, "GPU-1"), cards=0)

    def granted(*words):
        return [
            (each["device"].partition("=")[2], each["free"]) for each in free(*words)["here"]["repos"][0]["granted"]
        ]

    write_sample(sample(card(0, IDLE, job("beta", "bob")), *CARDS[1:]))
    assert granted() == [("1", True), ("all", False), ("all", True)]
    assert (granted("--model=L40S"), granted("--kind=rediacc.io/amd")) == ([("all", True)], [])
    write_sample(sample(*CARDS, age=9999))
    assert granted() == [("1", None), ("all", None), ("all", None)]


def test_damage_here_hides_no_other_host(free, others):
    others.add("there", says(GOOD))
    claims_path(paths.LEDGER).write_text("{")
    assert "claims.json is unreadable" in free()["here"]["unknown"]
    assert free()["there"]["unknown"] is None


def test_it_asks_only_the_hosts_where_she_may_have_a_repo(free, others, monkeypatch):
    monkeypatch.setattr(os, "getgroups", lambda: [0])
    teams = {
        "named": {"other": Team(("bob", "alice"))},
        "by-group": {"other": Team(groups=("root",))},
        "by-its-own-group": {"alpha": Team(groups=("only-there",))},
        "unread": None,
        "strangers": {"alpha": Team(("bob",)), "beta": Team(groups=("only-there",))},
        "empty": {},
    }
    for name, own in teams.items():
        others.add(name, says(GOOD), own)
    assert list(free("--repo", "other")) == ["named", "by-group", "unread"]
    assert list(free())[1:] == list(teams)[:4]
    assert set(others.asked()) == set(list(teams)[:4])


def test_all_hosts_are_asked_at_once(free, others):
    for number in range(5):
        others.add(f"gpu{number}", f"until [ $(ls *.asked | wc -l) = 5 ]; do sleep 0.02; done; {says(GOOD)}")
    assert [each["unknown"] for each in free("--timeout=60").values()] == [None] * 6


def test_the_other_host_understands_the_question_and_asks_nobody_itself(gpugate, offered, others):
    others.add("there", says(GOOD))
    words = ["--model", "A100; $(exit) 'x|l40s", "--min-memory", "40 GB", "-n2", "--time=1h", "--repo=alpha"]
    expected = offered(*words)
    script = f"printf '%s\\n' {others.asked()['there'][-1]}"
    program, *arguments = subprocess.check_output(["sh", "-c", script], text=True).splitlines()
    [told] = json.loads(gpugate(*arguments))["hosts"]
    assert (program, told["repos"][0]["pools"]) == (str(paths.COMMAND), [expected])


@pytest.mark.skipif(not REAL_SSH, reason="ssh is not installed")
def test_her_ssh_config_gives_the_account_and_cannot_make_it_accept_a_key(free, others, tmp_path):
    others.add("there", says(GOOD), port=":2222")
    free()
    (tmp_path / "config").write_text("User ali\nStrictHostKeyChecking no\nForwardAgent yes\nRemoteCommand tmux\n")
    # -G prints the settings, and connects to nothing.
    settings = subprocess.check_output([REAL_SSH, "-G", "-F", tmp_path / "config", *others.asked()["there"]], text=True)
    wanted = {"user ali", "port 2222", "stricthostkeychecking true", "forwardagent no", "batchmode yes"}
    assert wanted <= set(settings.splitlines())


def fails(code, text):
    return f"{says(text)} >&2; exit {code}"


TROUBLES = {
    "Run `ssh -p 2222 bad.test` once": fails(255, "No ED25519 host key is known\nHost key verification failed.\n"),
    "not the one that you trust": fails(255, "HOST IDENTIFICATION HAS CHANGED!\nHost key verification failed."),
    "refused your login": fails(255, "alice@bad.test: Permission denied (publickey)."),
    "no gpugate command": fails(127, "bash: /usr/local/bin/gpugate: No such file or directory"),
    "older release": fails(2, "usage: gpugate\ngpugate: error: argument command: invalid choice: 'free'\n"),
    "newer release": says('{"format": 2, "more": []}'),
    "failed there: host.json is unreadable": fails(1, "gpugate: host.json is unreadable\n"),
    "exit status 1": "false",
    "It printed nothing": "true",
    "It printed: �": "printf '\\377'",
    "far more than an answer": "yes",
    "garbled (Unterminated": says(GOOD[: GOOD.index("hosts")]),
    "garbled (hosts: ": says(GOOD.replace('"waiting": 0', '"waiting": "0"')),
    "garbled (a number": says(GOOD.replace("81559", "9" * 400)),
    "garbled (repo: ": says(GOOD.replace('"alpha"', '"../../var/run/docker"')),
    "garbled (not enough": says(as_json([])),
    "garbled (maximum recursion": "printf '{\"format\":'; yes [ | head -200000",
}


@pytest.mark.parametrize("cause", TROUBLES)
def test_a_host_in_trouble_is_unknown_with_its_cause_and_hides_no_other(free, others, cause):
    others.add("bad", TROUBLES[cause], port=":2222")
    others.add("good", f"echo 'Welcome {{home}}'; {says(GOOD)}; echo Bye")
    found = free()
    assert (cause in found["bad"]["unknown"], found["bad"]["repos"]) == (True, []), found["bad"]
    assert found["good"]["repos"][0]["address"] == f"ssh://good.test{paths.gate_socket('alpha')}"


def test_a_silent_host_is_given_up_with_its_proxy(free, others):
    others.add("silent", "sleep 600 & echo $! > proxy; wait")
    assert "no answer in 2 s" in free("--timeout", "2")["silent"]["unknown"]
    status = Path("/proc", (others.folder / "proxy").read_text().strip(), "cmdline")
    eventually(lambda: not subprocess.run(["cat", status], capture_output=True, check=False).stdout, "its end")


def test_a_host_with_no_address_and_a_missing_ssh_are_causes_too(free, others, monkeypatch):
    others.list(Peer("lost", None, HERS))
    others.add("there", says(GOOD))
    monkeypatch.setenv("PATH", "/nowhere")
    assert "gpugate_ssh_address" in free()["lost"]["unknown"]
    assert "Cannot run ssh" in free()["there"]["unknown"]


def test_what_another_host_says_stays_text(gpugate, others, caplog):
    cards = (Card(MARKUP, MARKUP * 99, 1, True),)
    told = answer(MARKUP, why_not=MARKUP, cards=cards)
    others.add("odd", says(as_json([replace(told, repos=(replace(told.repos[0], granted=cards),))])))
    others.add("sick", says(as_json([Answer("x", unknown=MARKUP)])))
    others.add("loud", fails(1, MARKUP.replace("\n", "")))
    shown = gpugate("free")
    assert (len(shown.splitlines()), max(map(len, shown.splitlines())) < 1000) == (11, True)
    paths.gate_socket("alpha").unlink()
    assert main(["gpugate", "pick"]) == 1
    for text in (shown, caplog.messages[0]):
        assert (text.count("onerror") >= 3, text.replace("\n", "").isprintable()) == (True, True)


BUSY = {"why_not": "it needs 1 card", "can_queue": True, "yours_now": 0}


@pytest.mark.parametrize(
    ("better", "worse"),
    [
        ({}, {**BUSY, "wait_seconds": 1, "is_here": True}),
        ({}, {"repo": "beta", "gets_mib": 16000}),
        ({}, {"displaces": True, "gets_mib": 16000}),
        ({"gets_mib": 46068}, {"is_here": True, "yours_now": 8}),
        ({"is_here": True, "gets_mib": 81920}, {"yours_now": 8}),
        ({"yours_now": 2}, {}),
        ({**BUSY}, {"kind": "rediacc.io/amd"}),
        ({**BUSY, "wait_seconds": 600, "waiting": 9}, {**BUSY, "wait_seconds": 700}),
        ({**BUSY, "waiting": 1}, {**BUSY, "waiting": 2}),
        ({**BUSY, "waiting": 99}, {**BUSY, "can_queue": False}),
    ],
)
def test_which_host_is_best(better, worse):
    answers = [answer("worse", **worse), answer("better", **better)]
    assert pick(answers, True, f"unix://{paths.gate_socket('alpha')}").answer.host == "better"


def test_pick_prints_the_address_alone_and_says_what_it_passed_over(others, capfd):
    others.add("there", says(GOOD), port=":2222")
    others.add("dead", "exit 255")
    assert main(["gpugate", "pick"]) == 0
    assert capfd.readouterr().out == f"unix://{paths.gate_socket('alpha')}\n"
    assert main(["gpugate", "pick", "--model", "H100"]) == 0
    out, err = capfd.readouterr()
    assert out == f"ssh://there.test:2222{paths.gate_socket('alpha')}\n"
    assert ("passed over dead" in err, "picked there, repo alpha: a job starts now" in err) == (True, True)


def test_with_no_card_free_pick_leads_nowhere_unless_the_job_may_queue(gpugate, capfd, caplog):
    pool(grant("alpha", 2, "GPU-2"), cards=2)
    book(claim("beta", "bob", 0, 1))
    assert (main(["gpugate", "pick"]), capfd.readouterr().out) == (1, f"{NOWHERE}\n")
    assert [
        words for words in ("here, repo alpha: a job would wait", "--queue", "granted") if words not in caplog.text
    ] == []
    assert gpugate("pick", "--queue") == f"unix://{paths.gate_socket('alpha')}\n"


@pytest.mark.parametrize(
    ("words", "error"),
    [
        ("--min-memory 40", "A size needs its unit"),
        ("--model ?", "--model names no model"),
        ("--cards 0", "--cards: '0' must be a whole number"),
        ("--cards 2 --part 10G", "part of one card"),
        ("--kind gpu", "not a CDI kind"),
        ("--repo A/b", "not a safe repo name"),
        ("--timeout soon", "--timeout: 'soon' is not a length of time"),
        ("--repo beta", "member of repo beta on no host"),
    ],
)
def test_bad_input_asks_nobody_and_leads_nowhere(others, capfd, caplog, words, error):
    others.add("there", says(GOOD))
    assert (main(["gpugate", "pick", *words.split()]), capfd.readouterr().out) == (1, f"{NOWHERE}\n")
    assert (error in caplog.text, others.asked()) == (True, {})


@pytest.mark.parametrize(("word", "leads_nowhere"), [("--memory=40G", True), ("--model", True), ("--help", False)])
def test_a_mistyped_option_leads_nowhere_too(capfd, word, leads_nowhere):
    with pytest.raises(SystemExit):
        main(["gpugate", "pick", word])
    assert (NOWHERE in capfd.readouterr().out) == leads_nowhere
