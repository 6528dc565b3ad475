"""What only a kernel of its own can show. The tests are one story, told in order on one machine.

The data root is XFS with project quotas. The folder of the repo `ext` is an ext4 filesystem that starts without them.
"""

import pytest

from lab import caches
from lab.playbook import converge
from lab.process import eventually
from lab.vm import VirtualMachine
from support.repos import GPU0, GPU1, grant, kernel_verdict, main_pids, set_up, stored, use
from support.shutdown import assert_a_reboot_lets_jobs_save

XFS = {"name": "xfs", "users": ["alice"], "grants": [GPU0]}
EXT = {"name": "ext", "users": ["bob"]}
XFS_LIMITS = {"memory": "300M", "pids": 64, "disk": "100M"}
MIB = 2**20
DISKS = """
mkfs.xfs -q /dev/vdb; truncate -s 400M /ext.img; mkfs.ext4 -q /ext.img
echo '/dev/vdb /srv/gpugate xfs prjquota' >> /etc/fstab
echo '/ext.img /srv/gpugate/ext ext4 loop,nosuid,nodev' >> /etc/fstab
mount --mkdir /srv/gpugate; mount --mkdir /srv/gpugate/ext
"""
# The simulated driver has put its own line in the place of the kernel's list.
REAL_MODULES = r"cd /lib/modules/$(uname -r); find kernel -name '*.ko*' -printf '%p:\n' >> modules.dep"
EXT4_CURE = """
systemctl stop gpugate-gate@ext gpugate-view@ext; umount /srv/gpugate/ext
tune2fs -O project -Q prjquota /ext.img; sed -i 's/ loop,/ loop,prjquota,/' /etc/fstab; mount /srv/gpugate/ext
"""
# Nobody serves the second, so it blocks as a dead NFS server does.
SHARES = """
mkdir -p /export /data/auto/share /data/dead; echo shared > /export/file
systemd-mount --automount=yes --type=none --options=bind /export /data/auto/share
modprobe fuse; options=fd=3,rootmode=40000,user_id=0,group_id=0
systemd-run --unit hung sh -c "exec 3<> /dev/fuse; mount -i -t fuse -o $options dead /data/dead; sleep 9999"
until grep -q /data/dead /proc/mounts; do sleep 0.2; done
"""
# The server squashes root. alice has the first uid, as many images do, and dave one from a directory.
NFS = """
mkdir -p /served/{home,sets} /nfs; echo open > /served/sets/open
echo group > /served/sets/group; chgrp 3000 /served/sets/group; chmod 640 /served/sets/group
useradd --uid 1234567890 dave 2> /dev/null
for user in alice dave; do
    install -d -o $user -g $user /served/home/$user{,/work}; sed -i "/^$user:/s,/home/,/nfs/home/," /etc/passwd
done
echo '/served 127.0.0.1(rw,no_subtree_check,fsid=0)' > /etc/exports
printf '[nfsd]\\ngrace-time=10\\nlease-time=10\\n' > /etc/nfs.conf; systemctl start nfs-server
mount -t nfs4 -o nosuid,nodev 127.0.0.1:/ /nfs
"""
# Each line names a place, and says how many MiB of 100 could be written there.
FILL = """
fill() {
    dd if=/dev/zero of=$1/fill bs=1M count=100 2> /dev/null
    size=$(stat -c %s $1/fill); rm $1/fill; sync; echo $1 $((size >> 20))
}
"""


@pytest.fixture(scope="module")
def vm():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in caches.environment().items():
            patch.setenv(name, value)
        vm = VirtualMachine("vm")
        try:
            vm.create()
            vm.run(f"set -e; {DISKS}")
            converge(vm, {"gpugate_repos": [XFS, EXT]})
            vm.load_busybox("xfs")
            yield vm
        finally:
            # A kernel that has panicked shows only as a timeout.
            print(vm.console())
            vm.destroy()


def declare(vm, xfs, ext, *arguments, check=True):
    return set_up(vm, [XFS | {"limits": xfs}, EXT | {"limits": ext}], *arguments, check=check)


def kernel(vm, repo, name):
    return vm.read(f"/sys/fs/cgroup/gpugate.slice/gpugate-{repo}.slice/{name}").strip()


def figures(vm, repo, name):
    return {key: int(value) for key, value in map(str.split, kernel(vm, repo, name).splitlines())}


def running(vm, repo):
    return sorted(vm.docker(repo, "ps --format {{.Names}}").stdout.split())


def in_container(vm, repo, script, options="", direct=False):
    vm.write("/tmp/script", script)
    command = f'run --rm --net none {options} busybox sh -c "$(cat /tmp/script)"'
    return vm.docker(repo, command, direct=direct, check=False)


def size_in_df(vm, repo):
    return int(vm.run(f"df --output=size --block-size=1M /srv/gpugate/{repo}/workspace").stdout.split()[1])


def test_apparmor_confines_containers(vm):
    script = "cat /proc/self/attr/current; mount -t tmpfs none /bin"
    result = in_container(vm, "xfs", script, "--cap-add SYS_ADMIN", direct=True)
    assert result.stdout == "docker-default (enforce)\n"
    assert "Permission denied" in result.stderr
    vm.docker("xfs", "run -d --name idle --net none --init busybox sleep 9999")
    assert vm.docker("xfs", "exec idle cat /proc/self/attr/current; docker rm -f idle >&2").stdout == result.stdout
    assert vm.run("pgrep -u root -x dockerd", check=False).stdout == ""


def test_ipc_lock_lifts_the_limit_and_a_node_of_root_alone_opens_by_its_grant(vm):
    assert in_container(vm, "xfs", "ulimit -l", "--cap-add IPC_LOCK --ulimit memlock=65536").stdout == "unlimited\n"
    vm.run("chmod 600 /dev/nvidia0")
    assert use(vm, "xfs", GPU0, "/dev/nvidia0") == "open"
    vm.run("chmod 666 /dev/nvidia0")


def test_an_automounted_share_can_be_bound_and_one_that_never_answers_fails_no_run(vm):
    vm.run(f"set -e; {SHARES}")
    repos = [XFS | {"read_only_paths": ["/data/auto/share"]}, EXT | {"read_only_paths": ["/data/auto", "/data/dead"]}]
    assert vm.run("findmnt --noheadings --output FSTYPE /data/auto/share").stdout == "autofs\n"
    try:
        run = set_up(vm, repos)
        assert run.says("/data/auto holds automounted shares")
        assert run.says("/data/dead gave no answer")
        assert in_container(vm, "xfs", "cat /d/file", "-v /data/auto/share:/d").stdout == "shared\n"
    finally:
        vm.run("systemctl stop hung; umount --lazy /data/dead")


def test_a_home_and_a_dataset_on_nfs_work_as_with_plain_docker(vm):
    vm.run(f"set -e; {NFS}")
    lists = {"users": ["alice", "dave"], "writable_paths": ["~"], "read_only_paths": ["/nfs/sets"]}
    set_up(vm, [XFS | lists, EXT])

    def run(user, options, script):
        return vm.docker("xfs", f"run --rm --net none {options} busybox sh -c '{script}'", user=user, check=False)

    binds, as_herself = "-v ~/work:/w -v /nfs/sets:/sets", "--user $(id -u):$(id -g) --group-add 3000"
    for user in ("alice", "dave"):
        assert run(user, f"{binds} {as_herself}", "cat /sets/open /sets/group > /w/copy").stderr == ""
        assert vm.run("stat -c %U ~/work/copy; cat ~/work/copy", user=user).stdout.split() == [user, "open", "group"]
    as_root = run("alice", binds, "cat /sets/open /sets/group; touch /w/squashed")
    assert (as_root.stdout, as_root.stderr.count("Permission denied")) == ("open\n", 2)
    set_up(vm, [XFS, EXT])
    vm.run("umount --lazy /nfs; systemctl stop nfs-server")


def test_a_filesystem_without_quotas_is_refused_with_a_cure_that_works(vm):
    assert declare(vm, {}, {"disk": "100M"}, check=False).says("lacks the module quota_v2")
    vm.run(REAL_MODULES)
    refusal = declare(vm, {}, {"disk": "100M"}, check=False)
    assert refusal.says("(ext).limits.disk: /srv/gpugate/ext is on a filesystem (ext4) that does not enforce project")
    assert refusal.says("tune2fs -O project -Q prjquota")
    vm.run(f"set -e; {EXT4_CURE}")
    vm.load_busybox("ext")


def test_limits_arrive_under_a_job_and_one_that_would_kill_it_waits(vm):
    vm.run("for old in /srv/gpugate/{xfs,ext}/workspace/old; do mkdir $old; head -c 40M /dev/zero > $old/data; done")
    vm.docker("xfs", "run -d --name hog --net none busybox sh -c 'dd if=/dev/zero bs=400M count=1 | sleep 9999'")
    eventually(lambda: figures(vm, "xfs", "memory.stat")["anon"] > 400 * MIB, "the job to take its memory")

    preview = declare(vm, XFS_LIMITS, {"disk": "100M"}, "--check", "--diff")
    assert preview.says("change the disk quota of /srv/gpugate/xfs from none to 100M")
    assert size_in_df(vm, "xfs") > 900
    run = declare(vm, XFS_LIMITS, {"disk": "100M"})

    assert all(each.says("lowering its limit to 300M would kill a job (running: hog)") for each in (preview, run))
    assert kernel(vm, "xfs", "memory.max") == "max"
    assert figures(vm, "xfs", "memory.stat")["anon"] > 400 * MIB
    vm.docker("xfs", "rm -f hog")


@pytest.mark.parametrize("repo", ["xfs", "ext"])
def test_a_quota_covers_old_data_the_workspace_layers_and_volumes_and_has_no_way_out(vm, repo):
    script = f"{FILL} fill /w; fill /w/old; fill /bin; fill /v; mkdir /w/d; touch /w/d/f"
    script += "; /w/chattr -p 0 /w/d/f; /w/chattr -P /w/d; fill /w/d"
    workspace = f"/srv/gpugate/{repo}/workspace"
    libraries = "--mount type=bind,src=/usr/lib,dst=/lib,ro --mount type=bind,src=/usr/lib64,dst=/lib64,ro"
    vm.run(f"cp /usr/bin/chattr {workspace}")

    result = in_container(vm, repo, script, f"{libraries} -v {workspace}:/w -v /v", direct=True)

    written = {place: int(size) for place, size in map(str.split, result.stdout.splitlines())}
    assert set(written) == {"/w", "/w/old", "/bin", "/v", "/w/d"}
    assert all(40 < size < 60 for size in written.values()), written
    assert result.stderr.count("Invalid argument") == 2
    assert size_in_df(vm, repo) == 100


@pytest.mark.parametrize("repo", ["xfs", "ext"])
def test_the_daemon_and_its_builds_stay_inside_the_quota(vm, repo):
    vm.run("mkdir -p /tmp/big; truncate -s 70M /tmp/big/file; tar -C /tmp/big -cf /tmp/big.tar .")
    refusal = vm.docker(repo, "import /tmp/big.tar big", check=False).stderr.lower()
    assert "no space left" in refusal or "quota exceeded" in refusal
    assert "--storage-opt" in vm.docker(repo, "create --storage-opt size=300M busybox", check=False).stderr


def test_a_build_step_is_behind_the_fence_and_confined(vm):
    vm.write("/tmp/build/Dockerfile", "FROM busybox\nRUN exec sleep 4321\n")
    build = "DOCKER_HOST=unix:///run/gpugate/xfs.sock docker build --progress plain --network none /tmp/build"
    vm.run(f"systemd-run --unit build -E HOME=/root sh -c '{build}'")
    step = eventually(lambda: vm.run("pgrep -xf 'sleep 4321'", check=False).stdout[:-1], "the build", 300)
    assert vm.read(f"/proc/{step}/cgroup").startswith("0::/gpugate.slice/gpugate-xfs.slice/")
    assert vm.read(f"/proc/{step}/attr/current") == "docker-default (enforce)\n"
    vm.run("systemctl stop build")


def test_changed_limits_reach_the_kernel_and_a_second_run_changes_nothing(vm):
    vm.docker("xfs", "run -d --name bystander --net none --init busybox sleep 9999")
    daemons = main_pids(vm, "gpugate-engine@xfs", "gpugate-engine@ext")

    declare(vm, XFS_LIMITS, {"disk": "200M", "cpus": 0.5})

    assert (kernel(vm, "xfs", "memory.max"), kernel(vm, "ext", "cpu.max")) == (str(300 * MIB), "50000 100000")
    assert size_in_df(vm, "ext") == 200
    assert main_pids(vm, "gpugate-engine@xfs", "gpugate-engine@ext") == daemons
    assert declare(vm, XFS_LIMITS, {"disk": "200M", "cpus": 0.5}).changed == 0


def test_a_job_that_fills_the_shared_memory_fails_alone_and_a_member_cleans_up(vm):
    filler = in_container(vm, "xfs", "dd if=/dev/zero of=/dev/shm/x bs=1M count=400", "--ipc host")
    assert "No space left on device" in filler.stderr
    assert figures(vm, "xfs", "memory.events")["oom_kill"] == 0

    vm.docker("xfs", "run --rm --net none --ipc host busybox rm /dev/shm/x", user="alice")

    assert figures(vm, "xfs", "memory.stat")["shmem"] < 10 * MIB


def test_a_job_that_takes_too_much_memory_is_the_one_that_dies(vm):
    daemon = main_pids(vm, "gpugate-engine@xfs")
    assert in_container(vm, "xfs", "exec dd if=/dev/zero of=/dev/null bs=400M count=1", "--name greedy").code == 137
    eventually(lambda: "at the memory limit" in vm.run("gpugate why greedy", user="alice", check=False).stdout, "why")
    assert (running(vm, "xfs"), main_pids(vm, "gpugate-engine@xfs")) == (["bystander"], daemon)


def test_a_repo_out_of_processes_can_list_and_stop_its_jobs(vm):
    script = "while :; do sleep 999 & done"
    vm.docker("xfs", f"run -d --name bomb --net none busybox sh -c \"sh -c '{script}' & exec sleep 999\"")
    jobs = "gpugate-view@xfs.service/jobs"
    eventually(lambda: figures(vm, "xfs", f"{jobs}/pids.events")["max"], "the limit to act")
    assert 60 <= int(kernel(vm, "xfs", f"{jobs}/pids.current")) <= 64

    assert running(vm, "xfs") == ["bomb", "bystander"]
    vm.docker("xfs", "stop -t 1 bomb bystander", user="alice")
    assert running(vm, "xfs") == []


def test_a_repo_at_its_cpu_limit_can_list_and_stop_its_jobs(vm):
    vm.docker("ext", "run -d --name spin --net none busybox sh -c 'for _ in 1 2 3 4; do yes > /dev/null & done; wait'")
    before = figures(vm, "ext", "cpu.stat")
    eventually(lambda: figures(vm, "ext", "cpu.stat")["nr_throttled"] > before["nr_throttled"] + 30, "throttling")
    after = figures(vm, "ext", "cpu.stat")
    assert (after["usage_usec"] - before["usage_usec"]) / (after["nr_periods"] - before["nr_periods"]) < 75000
    assert kernel(vm, "ext", "gpugate-engine@ext.service/cpu.weight") == "10000"

    assert running(vm, "ext") == ["spin"]
    vm.docker("ext", "stop -t 1 spin", user="bob")


def test_limits_go_when_they_are_taken_out(vm):
    declare(vm, XFS_LIMITS, {})

    assert kernel(vm, "ext", "cpu.max").startswith("max")
    assert in_container(vm, "ext", f"{FILL} head -c 150M /dev/zero > /more; fill /bin").stdout == "/bin 100\n"
    projects = vm.run("cd /srv/gpugate; lsattr -dp ext ext/workspace/old ext/workspace/old/data").stdout
    assert [line.split()[0] for line in projects.splitlines()] == ["0"] * 3
    assert "P" not in projects


def test_a_reboot_lets_jobs_save_and_brings_them_and_the_limits_back(vm):
    assert_a_reboot_lets_jobs_save(vm, "xfs")
    assert kernel(vm, "xfs", "memory.max") == str(300 * MIB)
    assert in_container(vm, "xfs", "df -m /dev/shm", "--ipc host").stdout.split()[-5] == "150"
    segment_pages = in_container(vm, "xfs", "cat /proc/sys/kernel/shmall", "--ipc host").stdout
    assert int(segment_pages) * 4096 == 75 * MIB
    assert size_in_df(vm, "xfs") == 100


def test_a_power_cut_after_a_run_loses_no_grant_and_opens_no_fence(vm):
    vm.run("sync")
    grant(vm, {"xfs": [GPU1], "ext": []})
    vm.cut_power()
    vm.power_on()

    assert set(stored(vm)) == {("xfs", GPU1)}
    assert [kernel_verdict(vm, "xfs", f"/dev/nvidia{minor}") for minor in (0, 1)] == ["fenced", "open"]
