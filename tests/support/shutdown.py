"""Jobs that tell, in their workspace, how a shutdown treated them."""

from lab.process import eventually
from support.repos import GPU0, audit

# It prints more than the pipes to a stopped daemon hold. Its child must get no signal at all.
_JOB = """
trap 'echo TERM >> $0' TERM
trap 'echo USR1 >> $0; saving=1' USR1
sh -c "trap 'echo child >> $0' TERM USR1; while :; do sleep 1; done" &
touch $0
until [ "$saving" ]; do sleep 1; done
head -c 1000000 /dev/zero | tr '\\0' '\\n'
sleep $1
echo saved >> $0
echo saved to $0
printf goodbye >&2
"""
_JOBS = {
    "saver": (f"--stop-timeout 90 --restart unless-stopped --device {GPU0}", 13),
    "slow": ("--stop-timeout 4 --restart always", 8),
    "paused": ("--stop-timeout 90 --log-driver local", 0),
}


def assert_a_reboot_lets_jobs_save(host, repo):
    """The repo needs busybox and a grant of card 0."""
    workspace = f"/srv/gpugate/{repo}/workspace"
    host.write(f"{workspace}/job.sh", _JOB)
    for name, (options, seconds) in _JOBS.items():
        command = f'busybox sh -c "$(cat {workspace}/job.sh)" /w/{name} {seconds}'
        host.docker(repo, f"run -d --name {name} --net none --stop-signal USR1 {options} -v {workspace}:/w {command}")
        eventually(lambda name=name: host.run(f"test -e {workspace}/{name}", check=False).code == 0, f"{name} to start")
    host.docker(repo, "pause paused")

    host.reboot()

    told = {name: host.read(f"{workspace}/{name}").split() for name in _JOBS}
    assert told == {"saver": ["USR1", "saved"], "slow": ["USR1"], "paused": ["USR1", "saved"]}, told
    stops = [entry for entry in audit(host) if entry["event"] == "stop" and entry["container"] in _JOBS]
    assert sorted(entry["container"] for entry in stops) == sorted(_JOBS), stops
    # Asked of the kernel, since a request would wake the daemon.
    running = "pgrep -f '/w/save[r] [0-9]' && pgrep -f '/w/slo[w] [0-9]'"
    eventually(lambda: host.run(running, check=False).code == 0, "the restart policies", timeout=300)
    assert sorted(host.docker(repo, "ps --format {{.Names}}").stdout.split()) == ["saver", "slow"]
    for name in ("saver", "paused"):
        logs = host.docker(repo, f"logs --tail 5 {name}")
        assert (logs.stdout.strip(), logs.stderr.strip()) == (f"saved to /w/{name}", "goodbye"), logs
    host.docker(repo, f"rm -f {' '.join(_JOBS)}")
