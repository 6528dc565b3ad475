"""Images that real engines built, in a repo's daemon and from `docker save`."""

import json
import subprocess

import pytest

from lab.playbook import converge, play
from support.image_layers import tar, torch
from support.image_reading import examine_named, verdict_on
from support.image_samples import T4

MB = 1_000_000
BLOATED = """\
FROM busybox
COPY . /app
RUN mkdir -p /root/.cache/pip /opt/a /tmp/build && fill /root/.cache/pip/wheel.body 22 && fill /opt/a/liba.a 23 \
    && fill /opt/a/libcublas.so.13 24 && fill /tmp/build/objects 25
RUN mkdir /opt/b && cp /opt/a/libcublas.so.13 /opt/b/
RUN chown -R 1000 /app
RUN rm -rf /tmp/build
"""
# The same, with each piece of advice followed.
SLIM = """\
FROM busybox
COPY --chown=1000 . /app
RUN mkdir -p /opt/a /tmp/build && fill /opt/a/liba.a 23 && fill /opt/a/libcublas.so.13 24 \
    && fill /tmp/build/objects 25 && rm -rf /tmp/build /opt/a/*.a
RUN mkdir /opt/b && ln -s /opt/a/libcublas.so.13 /opt/b/
"""
FILL = 'fill() { head -c "${2}000000" /dev/urandom > "$1"; }; '


def as_alice(host, script):
    return host.run(f"export HOME=/home/alice DOCKER_HOST=unix:///run/gpugate/vision.sock; cd; {script}", user="alice")


def build(host, name, dockerfile):
    host.write(f"/tmp/{name}.dockerfile", dockerfile.replace("RUN ", f"RUN {FILL}"))
    as_alice(host, f"docker build -q -t {name} -f /tmp/{name}.dockerfile context")
    return int(as_alice(host, f"docker image inspect -f '{{{{.Size}}}}' {name}").stdout)


@pytest.fixture(scope="module")
def host(restore):
    host = restore("images")
    converge(host, {"gpugate_repos": [{"name": "vision", "users": ["alice"]}, {"name": "nlp", "users": ["bob"]}]})
    host.load_busybox("vision")
    host.write(
        "/tmp/torch.tar", tar(torch("2.1.0+cu118", "11.8", targets=(37,), site="venv/lib/python3.11/site-packages"))
    )
    as_alice(host, "docker import /tmp/torch.tar old-torch")
    return host


def test_following_the_advice_saves_what_it_promised(host):
    as_alice(host, f"{FILL} mkdir -p context/.git; fill context/.git/pack 21; fill context/model.safetensors 26")
    before = build(host, "bloated", BLOATED)
    (image,) = json.loads(as_alice(host, "gpugate image bloated -o json").stdout)["images"]
    assert {(each["kind"], each["saves"] // MB, *each["steps"]) for each in image["advice"]} == {
        ("overwritten", 47, 1),
        ("deleted", 25, 2),
        ("cache", 21, 4),
        ("cache", 22, 2),
        ("static_libraries", 23, 2),
        ("duplicate", 24, 3),
        ("model_weights", 26, 4),
    }
    as_alice(host, "printf '.git\\n*.safetensors\\n' > context/.dockerignore")
    promised, real = sum(each["saves"] for each in image["advice"]), before - build(host, "slim", SLIM)
    print(f"promised {promised} bytes, saved {real} of {before}")
    assert promised == pytest.approx(real, rel=0.1)


def test_a_member_gets_a_verdict_through_the_gate_and_a_stranger_nothing(host):
    shown = " ".join(host.run("HOME=/home/alice gpugate image old-torch", user="alice").stdout.split())
    assert "incompatible on images" in shown
    assert "/venv/lib/python3.11/site-packages/torch/include/ATen/cuda/CUDAConfig.h has no kernels" in shown
    refused = host.run("HOME=/home/bob gpugate image old-torch --repo vision", user="bob", check=False)
    assert (refused.code, refused.stdout) == (1, "")
    assert "no member of the repo vision" in refused.output


def test_the_playbook_reads_a_repos_daemon(host, tmp_path):
    variables = {
        "gpugate_images": "old-torch,gone",
        "gpugate_images_repo": "vision",
        "gpugate_images_read_layers": True,
    }
    play({host: {**variables, "gpugate_images_json": str(tmp_path / "images.json")}}, "playbooks/images.yml")
    found, gone = json.loads((tmp_path / "images.json").read_text())["images"]
    assert found["verdicts"]["images"]["verdict"] == "incompatible"
    assert "The repo vision has no image gone" in gone["problem"]


@pytest.mark.parametrize("store", ["classic", "containerd"])
def test_docker_save_from_each_image_store(host, tmp_path, store):
    docker = "docker -H unix:///run/gpugate/vision.sock"
    if store == "containerd":
        docker = "docker"
        host.write("/etc/docker/daemon.json", json.dumps({"features": {"containerd-snapshotter": True}}))
        host.run("mkdir -p /srv/containerd /var/lib/containerd; mount --bind /srv/containerd /var/lib/containerd")
        host.run("systemctl restart containerd docker && docker import /tmp/torch.tar old-torch")
    assert ("io.containerd.snapshotter" in host.run(f"{docker} info").stdout) == (store == "containerd")
    with (tmp_path / "saved.tar").open("wb") as file:
        subprocess.run(host.argv(f"{docker} save old-torch"), stdout=file, check=True)
    examined = examine_named(f"docker-archive:{tmp_path}/saved.tar")
    assert verdict_on(examined, T4)["decided_by"].endswith("/CUDAConfig.h")
    assert (examined.image.layers[0].size < 2000) == (store == "containerd")
