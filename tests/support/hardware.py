"""Running the hardware roles and modules on a lab host."""

import json

from lab import playbook

MIRROR = "http://outside.test/toolkit"
NVIDIA_SPEC = "/etc/cdi/nvidia.yaml"
INVENTORY = "/etc/rediacc/gpu/inventory.json"
TAKE_INVENTORY = {"gpugate.host.gpu_inventory": {}}


def role(name, **options):
    return {"ansible.builtin.import_role": {"name": f"gpugate.host.{name}", **options}}


ALL_STEPS = [role("nvidia_toolkit"), role("cdi_specs"), role("cdi_refresh"), TAKE_INVENTORY]


def run_tasks(host, tasks, *arguments, check=True, **variables):
    """Keyword arguments become host vars, with `gpugate_` before them. The mirror is always the lab's own."""
    named = {f"gpugate_{name}": value for name, value in {"nvidia_toolkit_mirror": MIRROR, **variables}.items()}
    return playbook.play({host: named}, tasks, *arguments, check=check)


def recorded(host):
    return json.loads(host.read(INVENTORY))


def exists(host, path):
    return host.run(f"test -e {path}", check=False).code == 0


def snapshot(host):
    """Return the name, size and time of every file that the roles might touch."""
    return host.run(
        "find /etc /usr/local/lib /usr/bin /run/cdi -type f -printf '%p %s %T@\\n' | grep -v pycache"
    ).stdout
