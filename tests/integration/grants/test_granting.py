import json
import re
from concurrent.futures import ThreadPoolExecutor

import yaml

from lab import playbook
from lab.process import PROJECT, eventually, execute
from support.repos import (
    ALL,
    GPU0,
    GPU1,
    STORE,
    audit,
    exclusive,
    grant,
    kernel_verdict,
    main_pids,
    set_up,
    stored,
    use,
    verdict,
)


def one_repo(host, check=True, **arguments):
    return playbook.play({host: {}}, [{"gpugate.host.cdi_grant": arguments}], check=check)


def test_gate_and_kernel_follow_each_change_with_no_restart(host):
    units = ("gpugate-gate@g", "gpugate-engine@g", "gpugate-gate@g-x", "gpugate-engine@g-x")
    pids = main_pids(host, *units)
    assert kernel_verdict(host, "g", "/dev/nvidia0") == "fenced"

    first = grant(host, {"g": [GPU0], "g-x": [GPU1]}, "-vvv")
    assert (first.changed, first.module_calls) == (1, 1)
    assert use(host, "g", GPU0, "/dev/nvidia0") == "open"
    assert use(host, "g-x", GPU1, "/dev/nvidia1") == "open"
    assert kernel_verdict(host, "g", "/dev/nvidia1") == "fenced"
    assert kernel_verdict(host, "g-x", "/dev/nvidia0") == "fenced"
    assert grant(host, {"g-x": [GPU1], "g": [GPU0]}).changed == 0

    host.run("systemctl daemon-reload && systemctl daemon-reexec")
    assert [kernel_verdict(host, "g", f"/dev/nvidia{minor}") for minor in (0, 1)] == ["open", "fenced"]

    assert one_repo(host, repo="g", devices=[GPU0], state="absent").changed == 1
    assert f"no grant for {GPU0}" in use(host, "g", GPU0, "/dev/nvidia0")
    assert kernel_verdict(host, "g", "/dev/nvidia0") == "fenced"
    assert one_repo(host, repo="g", devices=[ALL]).changed == 1
    assert use(host, "g", ALL, "/dev/nvidia1") == "open"
    assert f"no grant for {GPU0}" in use(host, "g", GPU0, "/dev/nvidia0")
    assert set(stored(host)) == {("g", ALL), ("g-x", GPU1)}
    assert main_pids(host, *units) == pids
    assert one_repo(host, repo="gx", devices=[GPU0]).says("Repo gx has grants, but is not set up on this host")


def test_a_refused_call_and_check_mode_record_nothing(host):
    grant(host, {"g": [exclusive(GPU0)]})
    card = stored(host)["g", GPU0]["cards"][0]
    before = host.read(STORE)

    unknown = grant(host, {"g-x": [GPU1, "nvidia.com/gpu=al"]}, check=False)
    assert unknown.says(f"The nearest valid names are: {ALL}")
    for alias in (GPU0, ALL, f"nvidia.com/gpu={card}", "rediacc.io/dri=renderD128"):
        conflict = one_repo(host, repo="g-x", devices=[alias], check=False)
        assert conflict.says(f"g's exclusive grant of {GPU0} and repo g-x's grant of {alias} both reach card {card}")
    predicted = grant(host, {"g-x": [GPU1]}, "--check", "--diff")
    assert predicted.changed == 1
    assert f"-g: {GPU0} (exclusive)" in predicted.stdout
    assert f"+g-x: {GPU1}" in predicted.stdout

    assert host.read(STORE) == before
    assert kernel_verdict(host, "g", "/dev/nvidia0") == "open"


def test_twenty_racers_for_one_card_leave_one_winner(host, tmp_path):
    racers = {f"racer{number}": host.connection() | {"ansible_ssh_args": "-o ControlPath=none"} for number in range(20)}
    (tmp_path / "hosts.yml").write_text(yaml.safe_dump({"all": {"hosts": racers}}))
    arguments = json.dumps({"repo": "{{ inventory_hostname }}", "devices": [GPU1], "exclusive": True})
    # The lock is held until every racer is waiting for it.
    waiting = "ls -l /proc/[0-9]*/fd 2>/dev/null | grep -c grants.lock"
    host.write("/tmp/start-line", f"until [ $({waiting}) -gt 22 ] || [ $SECONDS -gt 90 ]; do sleep 0.5; done")
    host.run("systemd-run flock /var/lib/gpugate/grants.lock bash /tmp/start-line")

    race = execute(
        [
            str(playbook.BIN / "ansible"),
            "all",
            f"-i{tmp_path}/hosts.yml",
            "-f20",
            "-T90",
            "-mgpugate.host.cdi_grant",
            "-a",
            arguments,
        ],
        cwd=PROJECT,
        check=False,
    )

    assert race.stdout.count("| CHANGED") == 1
    losers = race.stdout.split("| FAILED!")[1:]
    assert ["both reach card" in " ".join(loser.split()) for loser in losers] == [True] * 19
    ((winner, device),) = stored(host)
    assert device == GPU1
    assert f"{winner} | CHANGED" in race.stdout


def test_an_unreadable_ledger_starts_nothing_and_leaves_each_job_its_card(host):
    grant(host, {"g": [GPU0, GPU1]}, on_revoke="stop", revoke_grace_seconds=0)
    host.docker("g", f"run -d --name job --device {GPU0} busybox sleep 999")
    good = host.read(STORE)

    host.write(STORE, good[: len(good) // 2])
    assert "is unreadable" in use(host, "g", GPU0, "/dev/nvidia0")
    eventually(lambda: kernel_verdict(host, "g", "/dev/nvidia1") == "fenced", "the idle card's fence to close")
    assert verdict(host.docker("g", "exec job cat /dev/nvidia0", check=False)) == "open"
    assert grant(host, {"g": [GPU0]}, check=False).says("move it aside and run playbooks/grants.yml")

    host.run(f"mv {STORE} /tmp/")
    grant(host, {"g": [GPU0]}, on_revoke="stop")
    assert use(host, "g", GPU0, "/dev/nvidia0") == "open"
    assert host.docker("g", "ps --format '{{.Names}}'").stdout == "job\n"


def test_a_full_disk_leaves_the_old_ledger(host):
    grant(host, {"g": [GPU0]})
    host.run(
        "cp -a /var/lib/gpugate /tmp/state && mount -t tmpfs -o size=1m tmpfs /var/lib/gpugate"
        "&& cp -a /tmp/state/. /var/lib/gpugate && ! cat /dev/zero > /var/lib/gpugate/filler"
    )
    try:
        before = host.read(STORE)
        assert grant(host, {"g-x": [exclusive(GPU0)]}, check=False).says("No space left on device")
        assert host.read(STORE) == before
        assert [kernel_verdict(host, repo, "/dev/nvidia0") for repo in ("g", "g-x")] == ["open", "fenced"]
    finally:
        host.run("umount --lazy /var/lib/gpugate")


def test_the_audit_log_names_the_account_behind_sudo(host):
    host.run(
        "echo 'carol ALL=NOPASSWD: ALL' > /etc/sudoers.d/carol"
        "&& install -D -o carol /root/.ssh/authorized_keys /home/carol/.ssh/authorized_keys"
    )
    grant(host, {"g": [GPU1]})
    earlier = audit(host)

    grant(host, {"g-x": [GPU1]}, "-e", "ansible_user=carol")

    entries = audit(host)
    assert entries[: len(earlier)] == earlier
    assert [(e["event"], e["repo"], e["device"], e["account"]) for e in entries[len(earlier) :]] == [
        ("revoke", "g", GPU1, "carol"),
        ("grant", "g-x", GPU1, "carol"),
    ]
    assert entries[-1]["time"] >= earlier[-1]["time"]


def test_the_documented_logrotate_file_loses_no_line_of_the_audit_log(host):
    (settings,) = re.findall(
        r"^/var/lib/gpugate/audit.log \{.*?^}\n", (PROJECT / "docs/reference/events.md").read_text(), re.M | re.S
    )
    host.write("/etc/logrotate.d/gpugate", settings)
    grant(host, {"g": [GPU1]})
    earlier = audit(host)

    for repo in ("g-x", "g"):
        host.run("logrotate --force /etc/logrotate.d/gpugate")
        grant(host, {repo: [GPU1]})

    lines = host.run("cd /var/lib/gpugate; zcat -f audit.log.2.gz audit.log.1 audit.log").stdout.splitlines()
    entries = [json.loads(line) for line in dict.fromkeys(lines)]
    assert entries[: len(earlier)] == earlier
    assert [(e["serial"] - earlier[-1]["serial"], e["event"], e["repo"]) for e in entries[len(earlier) :]] == [
        (1, "revoke", "g"),
        (2, "grant", "g-x"),
        (3, "revoke", "g-x"),
        (4, "grant", "g"),
    ]


def test_a_run_whose_repos_another_run_has_replaced_grants_nothing(host):
    role, revision = "ansible.builtin.import_role", {"grants_repos_revision": "{{ gate_result.revision }}"}
    paused = [
        {role: {"name": "gpugate.host.gate"}},
        {"ansible.builtin.raw": "touch /tmp/paused; until rm /tmp/resume; do sleep 0.2; done"},
        {role: {"name": "gpugate.host.grants"}, "vars": revision},
    ]
    repos = [{"name": "g"}, {"name": "g-x"}]
    late = {"gpugate_repos": [*repos, {"name": "gone", "grants": [exclusive(GPU0)]}]}

    with ThreadPoolExecutor() as pool:
        run = pool.submit(playbook.play, {host: late}, paused, check=False)
        eventually(lambda: run.done() or not host.run("rm /tmp/paused", check=False).code, "the pause", 120)
        try:
            set_up(host, repos)
        finally:
            host.run("touch /tmp/resume")

    assert run.result().says("Another run has changed this host's repos since this run set them up")
    assert ("gone", GPU0) not in stored(host)
