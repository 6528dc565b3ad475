"""What the gate rewrites, carried out by the real engine."""

import pytest

from lab.process import eventually
from support.gate_host import WORKSPACE, reconfigured, shell

RUN = "docker run --rm --network none"


def test_a_missing_folder_is_created_for_the_member_even_inside_a_private_one(host):
    script = f"mkdir -m 700 own; {RUN} --user $(id -u) -v $PWD/own/runs/1:/out busybox touch /out/file\n"
    script += "stat -c '%U %G %a' own/runs own/runs/1; rm own/runs/1/file"
    assert shell(host, script).stdout == "alice gpugate-alpha 2775\n" * 2


def test_read_only_paths_stay_read_only_with_all_that_is_mounted_below(host):
    result = shell(host, f"{RUN} -v /data/sets:/d:rw busybox sh -c 'cat /d/*/1; touch /d/x /d/mounted/x'", check=False)
    assert result.stdout == "meow\nwoof\n"
    assert result.stderr.count("Read-only file system") == 2
    assert shell(host, f"{RUN} -v /data/sets/mounted:/d busybox cat /d/1").stdout == "woof\n"


def test_a_symlink_to_a_dataset_can_be_bound(host):
    assert shell(host, f"ln -s /data/sets/cats cats; {RUN} -v $PWD/cats:/d busybox cat /d/1").stdout == "meow\n"


@pytest.mark.parametrize(
    "target", ["/opt/private", "../../../../../../../../../opt/private"], ids=["absolute", "relative"]
)
def test_a_source_swapped_for_a_symlink_reaches_nothing(host, target):
    shell(
        host,
        "rm -rf swapped; mkdir swapped; echo mine > swapped/file\n"
        "docker create --name later -v $PWD/swapped:/d busybox cat /d/file\n"
        "docker create --name heir --volumes-from later busybox cat /d/file\n"
        "docker run -d --name looping --restart always -v $PWD/swapped:/d busybox sh -c 'cat /d/file; sleep 1'\n"
        f"mv swapped moved; ln -s {target} swapped; rm -r moved",
    )
    try:
        for attempt in ("start -a later", "start -a heir", "cp later:/d/file -", "cp /etc/hosts later:/d/planted"):
            result = shell(host, f"docker {attempt}", check=False)
            assert result.code, attempt
            assert "secret" not in result.output
        stopped = "docker inspect -f '{{.State.Status}}' looping"
        eventually(lambda: shell(host, stopped).stdout == "exited\n", "the restart policy to give up")
        assert "secret" not in shell(host, "docker logs looping").output
        assert host.run("ls /opt/private").stdout == "file\n"
    finally:
        shell(host, "docker rm -f later heir looping")


def test_a_withdrawn_path_is_closed_to_containers_that_had_it_or_inherited_it(host):
    shell(
        host, "docker create --name had -v /data/sets:/d busybox; docker create --name got --volumes-from had busybox"
    )
    with reconfigured(host, read_only_paths=[]):
        for attempt in ("start had", "start got"):
            assert "may no longer bind" in shell(host, f"docker {attempt}", check=False).stderr
        assert shell(host, "docker cp had:/d/cats/1 -", check=False).code
    shell(host, "docker rm had got")


def test_cleaning_up_volumes_leaves_the_workspace_alone(host):
    script = """
        echo precious > keep
        docker run -d --name holder -v $PWD:/w busybox sleep 99 > /dev/null
        docker rm -fv holder > /dev/null
        docker volume prune -af > /dev/null
        docker volume ls -q
        docker run --rm -v $PWD:/w busybox cat /w/keep
    """
    assert shell(host, script).stdout == "precious\n"


def test_a_bind_outlives_a_daemon_restart(host):
    shell(host, "mkdir live; echo before > live/1; docker run -d --name live -v $PWD/live:/l busybox sleep 99")
    host.run("systemctl restart gpugate-engine@alpha.service")
    script = "docker exec live cat /l/1; docker restart -t 0 live; docker exec live cat /l/1; docker rm -fv live"
    assert shell(host, f"{script}; cat live/1").stdout == "before\nlive\nbefore\nlive\nbefore\n"


def test_compose_keeps_an_unchanged_container_and_recreates_a_changed_one(host):
    service = "image: busybox, command: sleep 99, init: true, volumes: [./data:/d], ports: ['127.0.0.1::80']"
    host.write(f"{WORKSPACE}/rerun.yaml", f"services: {{job: {{{service}, environment: [N]}}}}")
    compose = "docker compose -p rerun -f rerun.yaml"
    first, again, changed = (shell(host, f"export N={n}; {compose} up -d; {compose} ps -q").stdout for n in (1, 1, 2))
    shell(host, f"{compose} down")
    assert first == again != changed


def test_ports_are_given_from_the_range_and_loopback_stays_on_the_host(host):
    def answers(command):
        return host.run(f"{command} -s -m 2", check=False).stdout == "meow\n"

    shell(host, "docker run -d --name web -p 80 -p 127.0.0.1:8109:80 -v /data/sets/cats:/w busybox httpd -f -h /w")
    try:
        public, private = sorted(shell(host, "docker port web 80").stdout.split())
        port = int(public.removeprefix("0.0.0.0:"))
        assert 8100 <= port < 8109
        assert private == "127.0.0.1:8109"
        outside = "nsenter --net=/run/netns/outside curl"
        eventually(lambda: answers(f"{outside} 198.51.100.1:{port}/1"), "the published port")
        assert answers(f"curl 127.0.0.1:{port}/1")
        assert answers("curl 127.0.0.1:8109/1")
        assert not answers(f"{outside} 198.51.100.1:8109/1")
    finally:
        shell(host, "docker rm -f web")
