"""Declaring repos on a lab host, and looking at what came of it."""

import json

from lab import playbook

GPU0, GPU1, ALL = "nvidia.com/gpu=0", "nvidia.com/gpu=1", "nvidia.com/gpu=all"
STORE = "/var/lib/gpugate/ledger.json"
# The lab's containers run `sleep`, which ignores SIGTERM as process 1.
SLEEPER = "--init busybox sleep 9999"


def exclusive(device, **terms):
    return {"device": device, "exclusive": True, **terms}


def grant(host, grants, *arguments, check=True, **variables):
    """Run playbooks/grants.yml. `grants` maps repos to their grants, and keywords become `gpugate_` variables."""
    named = {f"gpugate_{name}": value for name, value in variables.items()}
    named["gpugate_repos"] = [{"name": repo, "grants": entries} for repo, entries in grants.items()]
    return playbook.play({host: named}, "playbooks/grants.yml", *arguments, check=check)


def set_up(host, repos, *arguments, check=True, **variables):
    """Run the role gate alone, which is quicker than site.yml."""
    named = {f"gpugate_{name}": value for name, value in {"repos": repos, **variables}.items()}
    tasks = [{"ansible.builtin.import_role": {"name": "gpugate.host.gate"}}]
    return playbook.play({host: named}, tasks, *arguments, check=check)


def stored(host):
    return {(grant["owner"] or "(pool)", grant["device"]): grant for grant in json.loads(host.read(STORE))["grants"]}


def audit(host):
    return [json.loads(line) for line in host.read("/var/lib/gpugate/audit.log").splitlines()]


def verdict(result):
    """A simulated card has no driver, so "no such device" means that the kernel let the process through."""
    for words, meaning in {"No such device or address": "open", "Operation not permitted": "fenced"}.items():
        if words in result.output:
            return meaning
    return result.output


def kernel_verdict(host, repo, node):
    """Try a node with the gate out of the way. The CLI reads a device's path only once the daemon is up."""
    attempt = f"ps > /dev/null; docker run --rm --net none --device {node} busybox cat {node}"
    return verdict(host.docker(repo, attempt, direct=True, check=False))


def use(host, repo, device, node):
    return verdict(host.docker(repo, f"run --rm --net none --device {device} busybox cat {node}", check=False))


def pid_of(host, repo, container):
    """Return the container's process, or 0 when it does not run."""
    return int(host.docker(repo, f"inspect -f '{{{{.State.Pid}}}}' {container}").stdout)


def remove_containers(host, *repos):
    for repo in repos:
        host.docker(repo, "ps -aq | xargs -r docker rm -f")


def main_pids(host, *units):
    return host.run(f"systemctl show -P MainPID {' '.join(units)}").stdout.split()


def everything(host):
    """Return what a run might change: files, rules, routes and units.

    The warden's own records go on meanwhile, and containerd writes its database some time after a removal.
    """
    return host.run(
        "find /etc /usr/local /var/lib/gpugate /srv /run/gpugate -printf '%p %s %m %g %T@\\n' 2>&1"
        "| grep -vE 'pycache|/counters|bolt/meta.db |gpugate/(load|usage|history)|^/(var/lib|run)/gpugate ';"
        "nft -s list ruleset; ip route; cat /proc/sys/net/ipv4/ip_forward; systemctl list-units --plain 'gpugate*'"
    ).stdout.splitlines()


def seal(host, *folders):
    """Do what preflight asks of the operator before a folder can be in `writable_paths`."""
    for folder in folders:
        host.run(f"mkdir -p {folder}; echo '{folder} {folder} none rbind,nosuid,nodev 0 0' >> /etc/fstab")
        host.run(f"mount {folder}")
