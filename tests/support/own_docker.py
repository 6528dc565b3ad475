"""The machine's own Docker, at work beside gpugate, which must never disturb it."""

from support.repos import main_pids


def put_to_work(host):
    host.write("/etc/docker/daemon.json", '{ "log-driver": "local" }\n')
    # Docker offers --gpus when it finds this program.
    host.write("/usr/local/bin/nvidia-container-runtime-hook", "#!/bin/sh\n", "755")
    host.run("docker import /opt/lab/busybox.tar busybox; docker run -d --init --name site -p 9000:80 busybox httpd -f")


def state(host):
    return (
        host.read("/etc/docker/daemon.json"),
        main_pids(host, "docker.service"),
        host.run("docker inspect -f '{{.State.Pid}}' site").stdout,
        host.run("nsenter --net=/run/netns/outside curl -sSf -m 3 198.51.100.1:9000/etc/passwd").stdout,
    )
