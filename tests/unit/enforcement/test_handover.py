import pytest

from ansible_collections.gpugate.host.plugins.module_utils._access.grants import Grant
from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from support.fake_host import Killed

GPU0, GPU1, GPU2, ALL = (f"nvidia.com/gpu={name}" for name in (0, 1, 2, "all"))
MOVED = Grant("b", GPU0, exclusive=True)


@pytest.fixture
def job(host):
    """It runs on a card that its repo has reserved."""
    host.run(Grant("a", GPU0, exclusive=True), on_revoke="stop")
    return host.start("a", GPU0)


def never_fenced(host, *jobs):
    def watch():
        assert [job.reach for job in jobs] == [job.numbers for job in jobs]
        assert [job.signals for job in jobs] == [[]] * len(jobs)

    host.watch = watch


def test_a_handover_is_one_write_then_the_stop_and_then_the_card_passes(host, job):
    seen = []
    host.during_wait = lambda: seen.append((host.stored(), host.open_cards("a"), host.open_cards("b")))

    result = host.run(MOVED)

    assert seen == [({("b", f"{GPU0} (exclusive, arriving)")}, {"GPU-a"}, set())]
    assert (host.stored(), host.open_cards("b"), job.signals) == ({("b", f"{GPU0} (exclusive)")}, {"GPU-a"}, ["TERM"])
    assert ([each["container"] for each in result["stopped"]], result["failure"]) == ([job.name], None)
    assert [entry["event"] for entry in host.logged(None)] == ["grant", "revoke", "grant", "await", "stop", "resume"]
    (stop,) = host.logged("stop")
    assert (stop["container"], stop["repo"], stop["device"], stop["account"]) == (job.name, "a", GPU0, "operator")
    assert stop["reason"] == f"its repo's grant of GPU-a was revoked, and repo b reserves {GPU0}"
    assert set(stop) >= set(host.logged("grant")[0])


def test_a_job_that_is_stuck_holds_up_only_its_own_card_which_the_warden_then_passes_on(host):
    host.run(Grant("a", GPU0, True), Grant("c", GPU2, True), on_revoke="stop")
    stuck, bystander = host.start("a", GPU0, temper="stuck"), host.start("c", GPU2)
    never_fenced(host, bystander)

    result = host.run(MOVED, Grant("c", "nvidia.com/gpu=GPU-c", True), Grant("a", GPU1, True))
    host.let_warden_act()

    assert [host.admission(repo).granted for repo in "abc"] == [{GPU1}, set(), {"nvidia.com/gpu=GPU-c"}]
    assert f"container {stuck.name} of repo a ({GPU0}) did not stop in time" in result["failure"]
    assert ([each["container"] for each in result["holders"]], len(host.logged("stop"))) == ([stuck.name], 1)
    stuck.is_running = False
    host.let_warden_act()
    assert host.start("b", GPU0).cards == host.open_cards("b")


def test_a_ledger_that_cannot_be_written_stops_no_job(host, job):
    never_fenced(host, job)
    host.fail("write the ledger")
    with pytest.raises(GpugateError, match="Nothing was recorded"):
        host.run(MOVED)
    assert host.stored() == {("a", f"{GPU0} (exclusive)")}


def test_an_idle_card_moves_in_one_write_and_stays_where_it_was_if_that_fails(host):
    host.run(Grant("a", GPU0, True))
    host.fail("write the ledger")
    with pytest.raises(GpugateError, match="Nothing was recorded"):
        host.run(MOVED)
    assert (host.open_cards("a"), GPU0 in host.specs("a").closed()) == ({"GPU-a"}, False)
    host.fail(None)
    host.run(MOVED)
    assert [(entry["event"], entry["state"]) for entry in host.logged(None)[1:]] == [
        ("revoke", "active"),
        ("grant", "active"),
    ]


def test_the_locks_follow_a_ledger_whose_audit_log_then_fails(host, job):
    def fault(step):
        if step == "write the audit log" and ("a", f"{GPU0} (exclusive)") not in host.stored():
            raise GpugateError("The disk is full.")

    host.fault = fault
    result = host.run(MOVED)
    assert "The disk is full. This run is incomplete. Done so far: record the grants" in result["failure"]
    assert (result["changed"], host.start_past_the_gate("a", GPU0), job.signals) == (True, None, [])


@pytest.mark.parametrize(
    ("before", "after", "meanwhile"),
    [
        (Grant("a", GPU0), Grant("a", ALL, True), GPU0),
        (Grant("a", GPU1), Grant("a", GPU1, True), GPU1),
        (Grant("a", ALL), Grant("a", GPU1, True), GPU1),
    ],
)
def test_a_repo_keeps_its_card_while_its_reservation_waits(host, before, after, meanwhile):
    host.run(Grant("a", meanwhile), Grant("b", GPU1))
    own, other = host.start("a", meanwhile), host.start("b", GPU1)
    host.run(before, Grant("b", GPU1))
    never_fenced(host, own)
    seen = []
    host.during_wait = lambda: seen.append(host.admission("a").granted)

    assert host.run(after, on_revoke="stop")["failure"] is None

    assert (seen, other.is_running, host.stored()) == ([{GPU1} & {after.device}], False, {("a", after.describe())})


def test_a_job_keeps_its_nodes_when_its_card_gets_a_name_with_fewer(host, job):
    never_fenced(host, job)
    host.run(Grant("a", "rediacc.io/dri=renderD128", True))
    host.watch, job.is_running = lambda: None, False
    host.let_warden_act()
    assert job.reach < job.numbers


@pytest.mark.parametrize("heir", [MOVED, Grant("b", GPU0), Grant("b", ALL)], ids=["reserved", "shared", "among others"])
def test_under_report_a_job_keeps_its_card_to_its_end_and_only_then_does_the_card_pass(host, job, heir):
    never_fenced(host, job)
    result = host.run(heir, on_revoke="report")

    wait = f"{heir.device} passes to repo b only once it is empty, and waits for container {job.name} of repo a"
    assert (result["failure"], wait in result["warnings"][-1]) == (None, True)
    assert any(wait in problem for problem in host.look().access.problems())
    assert (host.start("a", GPU0), host.start_past_the_gate("a", GPU0), host.open_cards("b")) == (None, None, set())
    assert "other jobs are still leaving the card" in host.admission("b").refusal(heir.device)
    assert not host.run(heir)["changed"]

    host.watch, job.is_running = lambda: None, False
    host.let_warden_act()
    assert (host.open_cards("a"), host.look().access.problems()) == (set(), [])
    assert host.start("b", heir.device)


def test_a_card_that_is_moved_and_drained_in_one_run_is_never_open_to_its_new_owner(host, job):
    host.watch = lambda: host.start("b", GPU0) and pytest.fail("A job started on the drained card.")
    assert host.run(MOVED, drain=[GPU0])["failure"] is None
    assert "is drained" in host.admission("b").refusal(GPU0)


@pytest.mark.parametrize("check_mode", [False, True])
def test_a_run_names_the_jobs_that_it_stops(host, job, check_mode):
    result = host.run(check_mode=check_mode)
    named = f"container {job.name} of repo a ({GPU0})"
    assert result["warnings"] == [f"This run stops {named}, because its repo's grant of GPU-a was revoked."]
    assert (f"running: {named}" in result["diff"]["before"], f"stopped: {named}" in result["diff"]["after"]) == (
        True,
        True,
    )


def test_a_container_that_slips_in_before_the_fence_closes_is_stopped_too(host):
    host.run(Grant("a", GPU0, True), on_revoke="stop")
    host.fault = lambda step: step == "close names" and not host.jobs and host.start("a", GPU0)
    assert host.run(MOVED)["failure"] is None
    assert [job.signals for job in host.jobs] == [["TERM"]]


def test_a_run_that_dies_in_the_grace_period_is_finished_by_the_warden_with_one_signal(host, job):
    host.fail("wait", Killed())
    with pytest.raises(Killed):
        host.run(MOVED)
    assert (host.admission("b").granted, host.open_cards("a"), host.open_cards("b")) == (set(), {"GPU-a"}, set())

    host.fail(None)
    host.let_warden_act()
    assert (job.signals, job.is_running, len(host.logged("stop"))) == (["TERM"], False, 1)
    assert host.open_cards("b") == {"GPU-a"}


def test_grants_that_were_declared_for_other_repos_are_refused(host, job):
    host.revision = "another run's"
    with pytest.raises(GpugateError, match="Another run has changed this host's repos"):
        host.run(MOVED, repos_revision="first")
    assert job.signals == []


@pytest.mark.parametrize(("later", "is_overtaken"), [(Grant("c", GPU1), True), (MOVED, False)])
def test_a_run_that_is_overtaken_while_it_waits_undoes_nothing(host, job, later, is_overtaken):
    def overtake():
        host.during_wait, job.is_running = lambda: None, False
        host.run(later)

    host.during_wait = overtake
    failure = host.run(MOVED)["failure"] or ""
    assert ("Another run has changed the grants" in failure, host.stored()) == (
        is_overtaken,
        {(later.owner, later.describe())},
    )


def test_check_mode_predicts_the_real_run_and_touches_nothing(host, job):
    host.fault = lambda step: step.startswith(("read", "list")) or pytest.fail(f"Check mode would {step}.")
    predicted = host.run(MOVED, check_mode=True)
    host.fail(None)
    assert host.run(MOVED) == predicted


def test_check_mode_previews_a_card_whose_spec_is_not_written_yet(host, job):
    wanted = (Grant("a", GPU0, True), Grant("a", "nvidia.com/gpu=3"))
    result = host.run(*wanted, check_mode=True, specs_pending=True)
    assert (result["changed"], "a: nvidia.com/gpu=3 on no card" in result["diff"]["after"]) == (True, True)
    assert result["warnings"] == ["Not checked, because only a real run writes the CDI specs: nvidia.com/gpu=3."]
    with pytest.raises(GpugateError, match="no valid spec"):
        host.run(*wanted, specs_pending=True)


def test_a_job_whose_names_cannot_be_read_is_judged_by_its_card(host, job):
    job.names = ()
    assert host.run(on_revoke="report")["warnings"] == [
        f"A card was revoked or lent, but container {job.name} of repo a (GPU-a) is still on it."
    ]
    host.run(on_revoke="stop")
    assert not job.is_running


def test_a_job_that_outlives_its_revocation_fails_the_run(host, job):
    job.temper = "stuck"
    assert f"container {job.name} of repo a ({GPU0}) did not stop in time" in host.run()["failure"]


@pytest.mark.parametrize(
    ("engine", "temper", "signals", "seconds"),
    [
        ("hangs", "obeys", ["TERM"], 0),
        ("hangs", "ignores", ["TERM", "KILL"], 30),
        ("refuses", "ignores", ["TERM", "KILL"], 30),
        ("stalls", "ignores", ["KILL"], 42),
    ],
)
def test_an_engine_cannot_put_off_a_stop(host, job, engine, temper, signals, seconds):
    job.engine, job.temper = engine, temper
    assert host.run(MOVED)["failure"] is None
    assert (job.signals, host.seconds) == (signals, seconds)
