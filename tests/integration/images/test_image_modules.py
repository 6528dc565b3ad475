import json

import yaml

from ansible_collections.gpugate.host.plugins.filter import gpu_fleet, image_report
from ansible_collections.gpugate.host.plugins.modules import cuda_compat_info, image_layers_info
from support.image_samples import T4, inventory


def expect(*conditions):
    return {"ansible.builtin.assert": {"that": list(conditions)}}


def test_the_examples_run(play, registry, tmp_path):
    path = tmp_path / "inventory.json"
    path.write_text(json.dumps(inventory(T4)))
    tasks = [
        task
        for plugin in (cuda_compat_info, image_layers_info, gpu_fleet, image_report)
        for task in yaml.safe_load(plugin.EXAMPLES)
    ]
    for arguments in (value for task in tasks for value in task.values() if isinstance(value, dict)):
        if "image" in arguments:
            # That image has no layers to read.
            arguments.update({"image": f"{registry.host}/app", "read_layers": False})
    tasks[0]["gpugate.host.cuda_compat_info"]["inventory_path"] = str(path)
    documented = [sorted(yaml.safe_load(module.RETURN)) for module in (cuda_compat_info, image_layers_info)]
    checks = expect(
        "answer.verdict == 'minor_version' and answer.requirement_satisfied and answer is not changed",
        "layers.cuda_copies | selectattr('library', 'eq', 'CUDA') | length == 3",
        f"answer | reject('in', ansibles_own) | sort == {documented[0]}",
        f"layers | reject('in', ansibles_own) | sort == {documented[1]}",
    )
    result = play([*tasks, checks], "--check", ansibles_own=["changed", "failed", "failed_when_result"])
    assert result.returncode == 0, result.stdout


def test_credentials_work_and_stay_out_of_the_output(play, basic_registry, authority):
    arguments = {"image": f"{basic_registry.host}/next", "ca_path": authority.crt_path, "username": "me"}
    task = {"gpugate.host.image_layers_info": {**arguments, "password": "open:sesame"}}
    result = play([task], "-vvv")
    assert result.returncode == 0, result.stdout
    assert "DB_PASSWORD=********" in result.stdout
    assert "hunter2" not in result.stdout
    assert "sesame" not in result.stdout


def test_mistakes_fail_with_their_cause(play, tmp_path):
    mistakes = {
        "Put the version in quotes": {"runtime_cuda": 12.10, "driver_version": 535},
        "There is no inventory": {"runtime_cuda": "12.6"},
        "mutually exclusive": {"image": "Not An Image", "require": "cuda>=12"},
    }
    absent = {"inventory_path": str(tmp_path / "absent.json")}
    tasks = [{"gpugate.host.cuda_compat_info": {**each, **absent}, "ignore_errors": True} for each in mistakes.values()]
    output = play(tasks).stdout
    assert [cause for cause in mistakes if cause not in output] == []
    assert "ignored=3" in output
