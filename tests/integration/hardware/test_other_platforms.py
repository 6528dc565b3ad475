"""What changes under WSL and AMD hosts between two runs."""

from lab.process import eventually
from support.hardware import ALL_STEPS, NVIDIA_SPEC, TAKE_INVENTORY, exists, recorded, role, run_tasks

AMD_SPEC = "/etc/cdi/gpugate-amd.json"


def test_a_windows_driver_update_makes_the_spec_stale_until_the_next_run(boot):
    host = boot("platforms", "wsl")
    run_tasks(host, [role("cdi_specs")])
    host.run("lab-hardware driver-version 591.44")
    run = run_tasks(host, [TAKE_INVENTORY, *ALL_STEPS])
    assert run.says(f"{NVIDIA_SPEC} is stale: /usr/lib/wsl/drivers/nv_dispi.inf_amd64_0000000000058129/")
    assert "59144" in host.read(NVIDIA_SPEC)
    assert recorded(host)["problems"] == []
    assert {tuple(gpu["cdi_names"]) for gpu in recorded(host)["gpus"]} == {("nvidia.com/gpu=all",)}


def test_amd_names_keep_their_cards_over_a_slow_boot_that_renumbers_nodes_and_uninstall_is_clean(boot):
    def spec_now():
        return host.run(f"cat {AMD_SPEC}", check=False).stdout

    host = boot("platforms", "amd")
    run_tasks(host, [role("cdi_specs"), role("cdi_refresh")])
    assert spec_now().index("renderD129") < spec_now().index("renderD130")

    host.run("lab-hardware swap-render-nodes; lab-hardware delay-nodes 3600")
    host.reboot()
    eventually(lambda: not exists(host, AMD_SPEC), "the spec of absent nodes to go")
    host.run("lab-hardware release-nodes")
    renumbered = eventually(spec_now, "the spec to return")
    assert renumbered.index("renderD130") < renumbered.index("renderD129")

    host.write("/etc/cdi/theirs.yaml", "")
    run_tasks(host, [role(name, tasks_from="uninstall") for name in ("cdi_refresh", "cdi_specs")])
    assert host.run("find /etc /usr/local/lib -name '*gpugate*'; ls /etc/cdi").stdout == "theirs.yaml\n"
