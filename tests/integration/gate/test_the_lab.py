"""A lab host at work leaves the machine that runs it alone. Nothing here writes a setting or opens a real device."""

import itertools
import json

from lab import engine
from lab.process import execute
from support.repos import verdict

# Not those of containers and of the repos' daemons, in which nobody is the host's root.
IN_EVERY_VIEW = """
for pid in $(lsns --type mnt --noheadings --output PID); do
    grep -qsE "docker-|/jobs/|engine@" /proc/$pid/cgroup || nsenter --target $pid --mount {} 2> /dev/null
done; true
"""
# The network's settings and the cgroups are the host's own, and the simulator's trees are of another type.
WRITABLE_SETTINGS = (
    r"find /proc /sys -regextype egrep -regex '/proc/([0-9]+|sys/net|pressure)"
    r"|/sys/devices/virtual/net' -prune -o -type f \( -fstype proc -o -fstype sysfs \) -perm /222 -writable -print"
)


def test_only_devices_that_cannot_exist_are_let_through(host):
    (details,) = json.loads(execute([*engine.client(), "inspect", host.container]).stdout)
    granted = details["HostConfig"]
    assert not (granted["Privileged"] or granted["Devices"] or granted["DeviceRequests"])
    assert min(int(rule.split()[1].partition(":")[0]) for rule in granted["DeviceCgroupRules"]) > 511

    in_use = host.read("/proc/devices").split()
    unused = next(major for major in itertools.count(60) if str(major) not in in_use)
    assert verdict(host.run(f"mknod /dev/probe c {unused} 0; cat /dev/probe; rm /dev/probe")) == "fenced"


def test_no_setting_of_the_kernel_can_be_written(host):
    host.docker("alpha", "run --rm busybox true")
    assert host.run(IN_EVERY_VIEW.format(WRITABLE_SETTINGS)).stdout.split() == []
    assert host.run("test -w /proc/sys/net/ipv4/ip_forward", check=False).code == 0
