"""images.yml, which needs no lab."""

import json

from lab.playbook import BIN
from lab.process import execute
from support.image_samples import T4, base_env, config, digest, inventory, manifest, run
from support.image_server import scripted_server


def test_an_image_is_judged_and_its_text_stays_text(installed, tmp_path):
    settings = json.dumps(config(base_env("11.8"), [(run("echo {{ 6 * 7 }}"), 10**9)])).encode()
    (tmp_path / "cards.json").write_text(json.dumps(inventory(T4)))
    host = {
        "ansible_connection": "local",
        "ansible_python_interpreter": str(BIN / "python"),
        "gpugate_inventory_path": str(tmp_path / "cards.json"),
    }
    (tmp_path / "hosts.yml").write_text(json.dumps({"gpu_hosts": {"hosts": {"t4": host}}}))
    with scripted_server() as server:
        server.routes = {
            "/v2/app/manifests/latest": (200, {}, json.dumps(manifest(settings, [10**9])).encode()),
            f"/v2/app/blobs/{digest(settings)}": (200, {}, settings),
        }
        asked = f"gpugate_images={server.host}/app gpugate_images_json={tmp_path}/out.json gpugate_images_fail=true"
        command = [str(BIN / "ansible-playbook"), "-i", str(tmp_path / "hosts.yml"), "gpugate.host.images", "-e", asked]
        shown = execute(command, cwd=tmp_path, env=installed["env"] | {"DOCKER_CONFIG": str(tmp_path)})
    assert "echo {{ 6 * 7 }}" in shown.stdout
    assert json.loads((tmp_path / "out.json").read_text())["images"][0]["verdicts"]["t4"]["verdict"] == "native"
