"""gpugate_notify, from a host in a folder to real HTTP servers."""

import json
import os
import re
import select
import shutil
from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._access.host import WARDEN_ACCOUNT, Host
from ansible_collections.gpugate.host.plugins.module_utils._access.ledger import Ledger, LedgerFile, write_ledger
from ansible_collections.gpugate.host.plugins.module_utils._access.pool.claims import (
    RUNNING,
    Book,
    Claim,
    claims_path,
    write_book,
)
from ansible_collections.gpugate.host.plugins.module_utils._base import paths
from ansible_collections.gpugate.host.plugins.module_utils._base.changes import Changes
from ansible_collections.gpugate.host.plugins.module_utils._base.duty import in_a_thread
from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._cards.gpu import Fault
from ansible_collections.gpugate.host.plugins.module_utils._cards.health import LOST_FAULT, CardHealth, HealthRecord
from ansible_collections.gpugate.host.plugins.module_utils._declare.grants import Terms
from ansible_collections.gpugate.host.plugins.module_utils._declare.settings import read_section
from ansible_collections.gpugate.host.plugins.module_utils._declare.stored import NOTIFY_FILE, read_host_config
from ansible_collections.gpugate.host.plugins.module_utils._declare.variables import NotifySettings
from ansible_collections.gpugate.host.plugins.module_utils._report import history
from ansible_collections.gpugate.host.plugins.module_utils._report.fault_log import FaultLog
from ansible_collections.gpugate.host.plugins.module_utils._report.history import SECOND, Event, append_events
from ansible_collections.gpugate.host.plugins.module_utils._report.meter import Idle, Totals, write_totals
from ansible_collections.gpugate.host.plugins.module_utils._report.notify import outbox, webhook
from ansible_collections.gpugate.host.plugins.module_utils._report.notify.notifier import Notifier
from ansible_collections.gpugate.host.plugins.module_utils._system import systemd
from support.load import card, sample
from support.status import NOW, gpu, grant, inventory
from support.webhook import TOKEN, Webhook

FIRST = "0000:00:00.0"
JOB = Claim("beta", "1" * 64, "sweep", "nvidia.com/gpu=any:1:0123456789abcdef", account="bob", asked_at=NOW)


def record_faults(*faults, cards=(FIRST,)):
    paths.HEALTH.write_text(HealthRecord("boot", 1, {at: CardHealth(("GPU-0",), faults) for at in cards}).to_text())


class Warden:
    """Its clock is set by hand, and a post is over before the turn is."""

    def __init__(self, host, folder, monkeypatch):
        self.sample, self.seconds, self.warnings, self.units, self.disks = sample(card(0), card(1)), 0, [], {}, {}
        for name in ("NOTIFY_CONFIG", "OUTBOX"):
            monkeypatch.setattr(paths, name, folder / getattr(paths, name).name)
        monkeypatch.setattr(os, "fsync", lambda _descriptor: None)
        monkeypatch.setattr(os, "statvfs", lambda path: self.disks.get(str(path), disk(10)))
        monkeypatch.setattr(systemd, "units_in", lambda *_arguments: set(self.units))
        monkeypatch.setattr(systemd, "show", lambda names, *_properties: {name: self.units[name] for name in names})
        monkeypatch.setattr(history, "find_group", lambda _repo: None)
        for method, answer in {"live_devices": host.live, "holders": host.holders, "fences": {}}.items():
            monkeypatch.setattr(Host, method, lambda *_arguments, answer=answer: answer)
        self.data = folder / "data"
        (self.data / "beta").mkdir(parents=True)
        config = read_host_config()
        repos = {**config.repos, "beta": replace(config.repos["beta"], disk_bytes=2**30)}
        paths.HOST_CONFIG.write_text(replace(config, data_root=str(self.data), repos=repos).to_text())
        self.restart()

    def restart(self, spawn=lambda work: work()):
        now = lambda: NOW + timedelta(seconds=self.seconds)  # noqa: E731
        self.notifier = Notifier(lambda: self.sample, lambda: self.seconds, now, spawn)

    def declare(self, *receivers, **variables):
        NOTIFY_FILE.write(paths.NOTIFY_CONFIG, read_section(NotifySettings, {"notify": receivers, **variables}))

    def turn(self):
        changes = Changes(check_mode=False)
        again = self.notifier.take_turn(changes)
        self.warnings += [warning for warning in changes.warnings if warning not in self.warnings]
        return again

    def run(self, seconds=40):
        """Take the turns that it asks for."""
        end = self.seconds + seconds
        while self.seconds < end:
            again = self.turn()
            if not select.select(again.readable, [], [], 0)[0]:
                assert again.seconds > 0
                self.seconds = min(end, self.seconds + again.seconds)


def disk(percent, files_percent=1, blocks=1000):
    free, files = blocks * (100 - percent) // 100, 100 - files_percent
    return SimpleNamespace(
        f_frsize=2**20, f_blocks=blocks, f_bfree=free, f_bavail=free, f_files=100, f_ffree=files, f_favail=files
    )


@pytest.fixture
def hooks():
    opened = []
    yield lambda: opened.append(Webhook()) or opened[-1]
    for hook in opened:
        hook.close()


@pytest.fixture
def warden(host, tmp_path, monkeypatch):
    warden = Warden(host, tmp_path, monkeypatch)
    yield warden
    assert [warning for warning in warden.warnings if TOKEN in warning or "127.0.0.1" in warning] == []


@pytest.fixture
def hook(warden, hooks):
    hook = hooks()
    warden.declare({"url": hook.url, "events": ["default", "jobs"]})
    warden.run()
    assert (told(hook), warden.warnings) == (["hello news"], [])
    return hook


def told(hook):
    hook.latest = hook.take()
    return [f"{event['event']} {event['state']}" for event in hook.latest]


def after(warden, hook, seconds=40):
    warden.run(seconds)
    return told(hook)


def test_with_no_receiver_it_reads_nothing_keeps_nothing_and_sleeps_until_there_is_one(warden, hook):
    paths.NOTIFY_CONFIG.unlink()
    paths.HOST_CONFIG.write_text("{")
    again = warden.turn()
    assert (again.seconds, again.files, again.readable) == (3600, [paths.NOTIFY_CONFIG], ())
    assert (paths.OUTBOX.exists(), warden.warnings) == (False, [])


def test_a_sick_card_and_its_recovery_are_each_told_once_whatever_restarts(warden, hook):
    record_faults(LOST_FAULT)
    assert after(warden, hook, 3) == ["card_unhealthy problem"]
    assert hook.latest[0]["text"] == LOST_FAULT.describe(FIRST)
    for _boot in range(2):
        warden.restart()
        assert after(warden, hook, 100) == []
    record_faults()
    assert after(warden, hook) == ["card_unhealthy resolved"]
    warden.restart()
    assert after(warden, hook) == []


def test_a_lost_card_has_not_recovered_by_being_gone_after_a_boot(warden, hook, host):
    host.inventory_path.write_text("{")
    record_faults(LOST_FAULT)
    assert after(warden, hook) == ["card_unhealthy problem"]
    record_faults(cards=())
    for warden.sample in (None, sample(card(0), card(1), age=9999), sample(card(1))):
        warden.restart()
        assert after(warden, hook, 400) == []
    host.record(inventory(gpu(1)))
    assert after(warden, hook) == ["card_unhealthy resolved"]
    assert "is gone" in hook.latest[0]["text"]


@pytest.mark.parametrize("cards", [[card(0, state="driver_broken")], [card(0, state="no_driver")], []])
def test_a_card_with_no_answer_is_told_unless_the_driver_is_late_or_being_upgraded(warden, hook, cards):
    warden.sample = sample(*cards, card(1))
    assert after(warden, hook, 280) == []
    paths.DRIVER_UPGRADE.touch()
    assert after(warden, hook, 400) == []
    paths.DRIVER_UPGRADE.unlink()
    assert after(warden, hook, 400) == ["card_unhealthy problem"]


def test_a_handover_that_waits_names_the_job_in_its_way(warden, hook, host):
    host.grant(grant("beta", "0", "GPU-0", exclusive=True, state="arriving", awaits=frozenset({"GPU-0"})))
    assert after(warden, hook, 590) == []
    assert after(warden, hook, 60) == ["handover_waits problem"]
    assert "waits for container train of repo alpha" in hook.latest[0]["text"]
    paths.LEDGER.write_text("{")
    assert after(warden, hook) == []
    host.grant(grant("beta", "0", "GPU-0", exclusive=True))
    assert after(warden, hook) == ["handover_waits resolved"]


def test_a_long_wait_is_one_message_for_a_whole_sweep(warden, hook):
    warden.declare({"url": hook.url}, notify_wait_time="5m")
    later = [replace(JOB, id=f"{n:064}", container="later", asked_at=NOW + timedelta(seconds=n)) for n in range(1, 9)]
    write_book(claims_path(paths.LEDGER), Book((*later, JOB)))
    assert after(warden, hook, 250) == []
    assert after(warden, hook, 100) == ["long_wait problem"]
    assert re.match(
        r"Container sweep of repo beta \(bob\) has waited 5 minutes .* 9 containers", hook.latest[0]["text"]
    )
    write_book(claims_path(paths.LEDGER), Book())
    assert after(warden, hook) == ["long_wait resolved"]


def test_an_idle_reservation(warden, hook):
    write_totals(Totals(idle={("alpha", "nvidia.com/gpu=0"): Idle(int(NOW.timestamp()) - 3 * 86400 + 200, False)}))
    assert after(warden, hook, 100) == []
    assert after(warden, hook, 100) == ["idle_reservation problem"]
    assert "for repo alpha has been unused for 3 days" in hook.latest[0]["text"]
    write_totals(Totals())
    assert after(warden, hook) == ["idle_reservation resolved"]


def test_a_disk_that_hovers_at_the_mark_is_told_once_and_so_are_a_quota_and_a_lack_of_inodes(warden, hook):
    heard = []
    for percent in (89, 90, 89, 91, 85, 84, 89):
        warden.disks = {str(folder): disk(percent) for folder in (warden.data, paths.STATE_DIR)}
        heard.append(after(warden, hook))
    assert heard == [[], ["disk_full problem"], [], [], [], ["disk_full resolved"], []]
    warden.disks = {str(warden.data / "beta"): disk(5, files_percent=97, blocks=100)}
    assert after(warden, hook) == ["disk_full problem"]
    assert hook.latest[0]["text"].startswith("The limits.disk of repo beta is 97% full, with room for 3 files.")


def test_a_unit_that_keeps_failing_is_one_problem_and_one_that_starts_slowly_is_none(warden, hook):
    slow = {"gpugate-engine@beta.service": {"SubState": ["start"], "NRestarts": ["0"]}}
    failing = {
        "gpugate-gate@alpha.service": {"SubState": ["auto-restart"], "NRestarts": ["7"]},
        "gpugate-gate@beta.socket": {"SubState": ["failed"]},
    }
    heard = []
    for units, seconds in ((failing, 30), (slow, 200), (failing, 100), ({}, 60), (failing, 100), ({}, 200)):
        warden.units = units
        heard.append(after(warden, hook, seconds))
    assert heard == [[], [], ["unit_failed problem"] * 2, [], [], ["unit_failed resolved"] * 2]


def test_a_coming_time_limit(warden, hook):
    write_ledger(paths.LEDGER, Ledger(pool=Terms({"beta": 1}, 800)))
    write_book(claims_path(paths.LEDGER), Book((replace(JOB, state=RUNNING, since=NOW, max_seconds=800),)))
    assert after(warden, hook, 550) == []
    assert after(warden, hook, 100) == ["time_limit news"]
    assert (hook.latest[0]["account"], "2027-01-04T09:13:20Z" in hook.latest[0]["text"]) == ("bob", True)
    write_book(claims_path(paths.LEDGER), Book())
    assert after(warden, hook) == []


def happen(second, event, name="train", **facts):
    facts = {"id": name * 4, "name": name, **facts}
    append_events("alpha", [Event((int(NOW.timestamp()) + second) * SECOND, event, **facts)])


def start(second, name="train"):
    happen(second, "asked", name, action="start", account="alice")
    happen(second + 1, "start", name)


@pytest.mark.parametrize(
    ("events", "expected", "words"),
    [
        ([("die", {})], "job_ended", "exited by itself with code 0"),
        ([("die", {"exit_code": 1})], "job_failed", "with code 1"),
        ([("oom", {}), ("die", {"exit_code": 137})], "job_failed", "memory limit"),
        (
            [("asked", {"action": "stop", "account": "carol"}), ("kill", {"signal": 15}), ("die", {"exit_code": 143})],
            "job_ended",
            "stopped by carol",
        ),
        ([("stopped", {"account": WARDEN_ACCOUNT, "reason": "time was up"}), ("die", {})], "job_failed", "time was up"),
        ([("boot", {"kind": "host", "id": "new"}), ("die", {"exit_code": 255})], "job_failed", "power cut"),
    ],
)
def test_a_jobs_start_and_end_are_told_once_with_its_account(warden, hook, events, expected, words):
    start(0)
    assert after(warden, hook) == ["job_started news"]
    for second, (event, facts) in enumerate([*events, ("destroy", {})], 10):
        happen(second, event, **facts)
        warden.restart()
        warden.run()
    assert told(hook) == [f"{expected} news"]
    assert [hook.latest[0][key] for key in ("repo", "container", "account")] == ["alpha", "train", "alice"]
    assert words in hook.latest[0]["text"]


def test_a_queued_job_that_cannot_start_has_failed_and_one_that_was_removed_has_not(warden, hook):
    for name, event, reason in (
        ("typo", "release", "its start failed: no pyhton"),
        ("gone", "dequeue", "the container was removed"),
    ):
        happen(0, "queue", name, account="alice", serial=1)
        if event == "release":
            happen(1, "claim", name, account="alice", serial=2)
        happen(2, event, name, account=WARDEN_ACCOUNT, reason=reason, serial=3)
    assert after(warden, hook) == ["job_failed news"]
    assert hook.latest[0]["text"] == "Container typo of repo alpha (alice): did not start: no pyhton."


def test_jobs_are_told_on_request_from_then_on_through_rotations_and_restores(warden, hooks, monkeypatch):
    operators, team = hooks(), hooks()
    warden.declare({"url": operators.url})
    start(0, "old")
    warden.run()
    warden.declare({"url": operators.url}, {"url": team.url, "events": "job_started"})
    assert after(warden, team) == ["hello news"]
    monkeypatch.setattr(history, "MOST_BYTES", 600)
    for number in range(8):
        start(10 * number + 10, f"job{number}")
        if number % 2:
            folder = paths.history_files("alpha")[0].parent
            shutil.copytree(folder.rename(folder.with_name(f"copy{number}")), folder)
            warden.run()
    assert [event["container"] for event in team.take()] == [f"job{number}" for number in range(8)]
    assert paths.history_files("alpha")[1].exists()
    assert told(operators) == ["hello news"]


@pytest.mark.parametrize("status", [500, 404, 302])
def test_what_a_receiver_misses_outlasts_a_boot_and_comes_in_order(warden, hook, status):
    hook.status, hook.headers, hook.requests = status, {"Location": hook.url + "/elsewhere"}, []
    for faults in ([LOST_FAULT], []):
        record_faults(*faults)
        warden.run(1800)
    assert 5 < len(hook.requests) < 15
    assert [f"gpugate_notify[0] answers with HTTP status {status}" in each for each in warden.warnings] == [True]
    assert TOKEN not in paths.OUTBOX.read_text()
    hook.status = 204
    warden.restart()
    assert after(warden, hook) == ["card_unhealthy problem", "card_unhealthy resolved"]
    assert {path for path, _headers in hook.requests} == {f"/hooks/{TOKEN}"}


def test_a_receiver_gets_the_rest_that_it_asks_for(warden, hook):
    hook.status, hook.headers = 429, {"Retry-After": "120"}
    record_faults(LOST_FAULT)
    warden.run(1)
    hook.status = 200
    assert (after(warden, hook, 110), after(warden, hook, 20)) == ([], ["card_unhealthy problem"])


def test_a_post_that_is_refused_for_its_content_does_not_block_the_rest(warden, hook):
    hook.status = 400
    record_faults(LOST_FAULT)
    warden.run(200)
    hook.status = 200
    record_faults()
    assert after(warden, hook, 600) == ["dropped news", "card_unhealthy resolved"]


def test_a_receiver_that_never_answers_delays_no_turn_and_no_other_receiver(warden, hooks):
    stuck, sound = hooks(), hooks()
    stuck.status = None
    warden.declare({"url": stuck.url}, {"url": sound.url})
    warden.restart(in_a_thread)
    for expected in ("hello news", "card_unhealthy problem"):
        assert select.select(warden.turn().readable, [], [], 20)[0]
        assert (told(sound), warden.warnings) == ([expected], [])
        warden.turn()
        record_faults(LOST_FAULT)
        warden.seconds += 5
    assert len(stuck.requests) <= 1


def test_an_endless_answer_and_a_closed_port_are_failures(warden, hooks, monkeypatch):
    monkeypatch.setattr(webhook, "ANSWER_SECONDS", 0.2)
    stuck, closed = hooks(), hooks()
    stuck.status = None
    closed.close()
    warden.declare({"url": stuck.url}, {"url": closed.url})
    warden.run(1)
    assert ["no HTTP answer" in warden.warnings[0], "Connection refused" in warden.warnings[1]] == [True, True]


def test_a_full_backlog_gives_up_news_of_jobs_first_and_says_how_much(warden, hook, monkeypatch):
    monkeypatch.setattr(outbox, "LONGEST_BACKLOG", 40)
    hook.status = 503
    record_faults(LOST_FAULT)
    warden.run()
    for number in range(50):
        start(2 * number, f"job{number}")
    warden.run()
    hook.status = 200
    warden.run(700)
    assert 1 < len(hook.posts) < 10
    assert max(len(post["content"]) for post in hook.posts) <= 2000
    assert told(hook) == ["dropped news", "card_unhealthy problem", *["job_started news"] * 39]
    assert (hook.latest[0]["text"][:11], hook.latest[2]["container"]) == ("11 messages", "job11")


def test_a_full_disk_is_told_although_nothing_can_be_written(warden, hook):
    obstacle = paths.OUTBOX.with_name(".outbox.json.new")
    obstacle.mkdir()
    warden.disks = {str(warden.data): disk(100)}
    assert after(warden, hook, 200) == ["disk_full problem"]
    obstacle.rmdir()
    warden.run()
    warden.restart()
    assert after(warden, hook) == []


def test_damaged_files_are_named_and_not_quoted(warden, hook):
    paths.OUTBOX.write_text("{")
    warden.restart()
    assert after(warden, hook) == ["hello news"]
    paths.NOTIFY_CONFIG.write_text(json.dumps({**json.loads(paths.NOTIFY_CONFIG.read_text()), "receivers": hook.url}))
    with pytest.raises(GpugateError, match=r"notify\.json.*site\.yml") as raised:
        warden.turn()
    assert "http" not in str(raised.value)


def test_names_stay_text_and_mention_nobody(warden, hook):
    hostile = "` @channel <!here> <@U1> <https://a.test|b> [c](https://d.test)\n\n# ``` @everyone \x1b\u202e TOKEN=abc"
    happen(0, "asked", action="fail", reason=hostile + "\N{GRINNING FACE}" * 3000, owner="@all")
    warden.run()
    (post,) = hook.posts
    assert re.fullmatch(r"News: `[^`@<>\n\x1b\u202e]+`", post["text"])
    assert (post["content"], post["allowed_mentions"]) == (post["text"], {"parse": []})
    assert len(post["content"].encode("utf-16-le")) <= 2 * 2000
    assert ("everyone" in post["text"], "TOKEN=abc" in json.dumps(post)) == (True, False)
    assert hook.requests[-1][1]["Content-Type"] == "application/json"


def test_https_needs_a_certificate_that_the_host_trusts(warden, hooks, tmp_path, monkeypatch):
    hook = hooks()
    certificate = hook.use_tls(tmp_path)
    warden.declare({"url": hook.url})
    assert (after(warden, hook, 5), "does not trust" in warden.warnings[0]) == ([], True)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert after(warden, hook) == ["hello news"]


def test_a_proxy_gets_the_post(warden, hooks):
    proxy, hook = hooks(), hooks()
    warden.declare({"url": f"{hook.url}?thread_id=7", "proxy": f"http://127.0.0.1:{proxy.server_port}"})
    assert after(warden, proxy) == ["hello news"]
    assert (proxy.requests[0][0], hook.requests) == (f"{hook.url}?thread_id=7", [])


URL = f"https://chat.test/{TOKEN}"


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        (URL, "expected a list"),
        ({"url": URL}, "expected a list"),
        ([URL], "like `- url:"),
        ([{URL: None}], "unknown key"),
        ([{"urll": URL}], "Did you mean url?"),
        ([{"events": "jobs"}], "url: is missing"),
        *(
            ([{"url": url}], "is not a URL")
            for url in (f"{URL} x", f"{URL}'", URL[8:], [URL], f"https://a:99999/{TOKEN}")
        ),
        ([{"url": f"https://u:{TOKEN[6:]}@chat.test/"}], "password before the host"),
        ([{"url": URL, "events": [URL]}], "is no event"),
        ([{"url": URL, "events": "long_wiat"}], "Did you mean long_wait?"),
        ([{"url": URL, "events": []}], "is empty"),
        ([{"url": URL, "proxy": URL}], "proxy: is not a URL"),
        ([{"url": URL}] * 2, "the same url"),
        ([{"url": f"{URL}{n}"} for n in range(11)], "at most 10"),
    ],
)
def test_a_mistake_is_named_and_the_url_is_not(typed, words):
    with pytest.raises(GpugateError, match=re.escape(words)) as raised:
        read_section(NotifySettings, {"notify": typed})
    assert TOKEN[6:].lower() not in str(raised.value).lower()


def test_faults_and_their_ends_are_in_the_audit_log_once(warden):
    log, worn = LedgerFile(paths.LEDGER).log, Fault("worn", "it is worn out", "Replace it.")

    def logged(*faults, **where):
        record_faults(*faults, **where)
        before = len(log.read_text().splitlines()) if log.exists() else 0
        for duty in (running, running, FaultLog()):
            duty.take_turn(Changes(check_mode=False))
        return [(each["event"], each["kind"]) for each in map(json.loads, log.read_text().splitlines()[before:])]

    running = FaultLog()
    assert logged(LOST_FAULT) == [("fault", "lost")]
    facts = {"card": FIRST, "cards": ["GPU-0"], "reason": LOST_FAULT.cause, "repo": "", "serial": 1}
    assert facts.items() <= json.loads(log.read_text()).items()
    assert logged(cards=["0000:01:00.0"]) == []
    assert logged(worn) == [("fault", "worn"), ("recover", "lost")]
    assert logged() == [("recover", "worn")]
