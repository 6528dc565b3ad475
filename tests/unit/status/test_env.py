import subprocess

from ansible_collections.gpugate.host.plugins.module_utils._agent import main
from ansible_collections.gpugate.host.plugins.module_utils._base import paths
from ansible_collections.gpugate.host.plugins.module_utils._declare.stored import HostConfig, RepoConfig
from support.status import grant


def test_it_prints_one_command_and_the_rest_as_comments(host, capfd):
    own = RepoConfig(0, ((8100, 8199),), ("/data/$(exit 1)",), homes="rw", memory_bytes=2**36, cpus=16.0)
    paths.HOST_CONFIG.write_text(HostConfig(repos={"alpha": own}, shared_ports=((8000, 8999),)).to_text())
    host.grant(grant("alpha", "0", "GPU-0"), grant("alpha", "1", state="missing", reason="it has gone.\nexit 1"))
    assert main(["gpugate", "env", "alpha"]) == 0
    output = capfd.readouterr().out
    lines = [" ".join(line.split()) for line in output.splitlines()]
    assert {
        *(
            "# Cards: --device nvidia.com/gpu=0",
            "# Ports: 8100-8199",
            "# 8000-8099, 8200-8999, shared with other repos",
        ),
        *("# Writable: your home", "# Limits: 64G of memory, 16 CPUs", "# You are not a member of alpha."),
    } <= set(lines)
    shell = subprocess.run(["sh", "-ec", f"{output}printenv DOCKER_HOST"], capture_output=True, text=True, check=True)
    assert shell.stdout == f"unix://{paths.gate_socket('alpha')}\n"


def test_without_a_repo_of_ones_own_it_prints_nothing_for_a_shell_to_run(host, capfd):
    assert (main(["gpugate", "env"]), capfd.readouterr().out) == (1, "")
