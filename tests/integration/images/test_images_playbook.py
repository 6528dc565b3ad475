import json
import time

import pytest

from support.image_layers import blobs, torch, zstd
from support.image_samples import RTX_3090, T4, digest, inventory
from support.image_server import scripted_server

PLAYBOOK = "gpugate.host.images"
# An ssh that always fails, as the real one does for a host that is down.
DOWN = {"ansible_connection": "ssh", "ansible_ssh_executable": "{{ inventory_dir }}/ssh"}


@pytest.fixture(autouse=True)
def failing_ssh(tmp_path):
    (tmp_path / "ssh").write_text("#!/bin/sh\necho 'No route to host' >&2\nexit 255\n")
    (tmp_path / "ssh").chmod(0o755)


def row(output, image):
    """Where results are printed as JSON, each line is in quotes."""
    lines = (line.strip(' ",').split() for line in output.splitlines())
    return next(words[1:] for words in lines if words[:1] == [image])


def test_a_bad_host_or_image_hides_nothing_and_each_image_is_read_once(play, registry):
    app, newer, gone = (f"{registry.host}/{name}" for name in ("app", "next", "gone"))
    hosts = {"down": DOWN, "t4": inventory(T4), "rtx": inventory(RTX_3090), "new": {}}
    result = play(PLAYBOOK, hosts=hosts, gpugate_images=[gone, app, newer, f" {app}"])
    assert result.returncode == 0, result.stdout
    assert row(result.stdout, "IMAGE") == ["down", "t4", "rtx", "new"]
    assert row(result.stdout, app)[2:4] == ["minor_version", "minor_version"]
    assert row(result.stdout, newer)[2:4] == ["forward_compat", "incompatible*"]
    for expected in ("down: It is unreachable", "new: Its inventory was not read", "Check the name and the tag"):
        assert expected in result.stdout
    assert "built for CUDA 11.8, which every host can run" in " ".join(result.stdout.split())
    assert "DB_PASSWORD=******** echo {{ 6 * 7 }}" in result.stdout
    assert registry.log.read_text().count('"GET /v2/app/manifests/latest') == 1
    assert registry.log.read_text().count('"GET /v2/app/blobs/') == 1


def test_with_layers_it_shows_progress_reads_well_under_the_default_format_and_writes_json(play, tmp_path, monkeypatch):
    monkeypatch.setenv("ANSIBLE_CALLBACK_RESULT_FORMAT", "json")
    monkeypatch.setenv("HOME", str(tmp_path))
    manifest, config, layer = blobs([torch()], zstd)
    with scripted_server() as server:
        server.routes = {
            "/v2/app/manifests/latest": (200, {}, manifest),
            f"/v2/app/blobs/{digest(config)}": (200, {}, config),
            f"/v2/app/blobs/{digest(layer)}": lambda _: time.sleep(5) or (200, {}, layer),
        }
        image, file = f"{server.host}/app", tmp_path / "images.json"
        variables = {"gpugate_images": image, "gpugate_images_read_layers": "yes", "gpugate_images_json": str(file)}
        result = play(PLAYBOOK, hosts={"t4": inventory(T4)}, **variables)
    assert (result.returncode, row(result.stdout, image)) == (0, ["incompatible"]), result.stdout
    assert f"Reading {image}:latest: " in result.stdout
    assert "changed=0" in result.stdout
    assert json.loads(file.read_text())["images"][0]["verdicts"]["t4"]["decided_by"].endswith("/torch/version.py")


def test_it_fails_for_ci_after_the_report(play, registry):
    hosts = {"rtx": inventory(RTX_3090), "down": DOWN, "left_out": inventory(T4)}
    images = f"gpugate_images={registry.host}/next,{registry.host}/gone gpugate_images_fail=True"
    result = play(PLAYBOOK, "-e", images, "--limit", "rtx,down", hosts=hosts)
    assert result.returncode == 2, result.stdout
    assert row(result.stdout, "IMAGE") == ["rtx", "down"]
    for expected in ("next is incompatible on rtx", "gone was not read", "the inventory of down was not read"):
        assert expected in " ".join(result.stdout.split())


@pytest.mark.parametrize(
    ("hosts", "driver", "fail", "verdict", "code"),
    [
        ({"down": DOWN}, 580, True, "native", 0),
        ({}, "535.154.05", "strict", "unknown", 2),
        ({"rtx": inventory(RTX_3090)}, "580.95.05", True, "native", 0),
    ],
)
def test_what_if_the_driver_were(play, registry, hosts, driver, fail, verdict, code):
    image = f"{registry.host}/next"
    result = play(PLAYBOOK, hosts=hosts, gpugate_images=image, gpugate_images_driver=driver, gpugate_images_fail=fail)
    assert (result.returncode, row(result.stdout, image)[-1]) == (code, verdict), result.stdout


def test_a_described_card_is_judged_on_a_bare_localhost(play, registry):
    image = f"{registry.host}/next"
    card = "gpugate_images_driver=535 gpugate_images_brand=nvidia gpugate_images_compute_capability=7.5"
    result = play(PLAYBOOK, "-i", "localhost,", "-e", card, gpugate_images=[image])
    assert (result.returncode, row(result.stdout, image)) == (0, ["forward_compat"]), result.stdout


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({}, "Set gpugate_images to a list"),
        ({"gpugate_images": ["Not An Image"], "gpugate_images_driver": "12.2"}, "not a driver version"),
        ({"gpugate_images": "app", "gpugate_images_compute_capability": "7.5"}, "Set gpugate_images_driver too"),
    ],
)
def test_mistaken_variables_name_the_cause(play, variables, cause):
    result = play(PLAYBOOK, **variables)
    assert result.returncode == 2
    assert cause in " ".join(result.stdout.split())
