import json

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._base.versions import leading_version
from ansible_collections.gpugate.host.plugins.module_utils._images.cuda.contents import CUDA, CUDNN
from ansible_collections.gpugate.host.plugins.module_utils._images.history.evidence import read_contents
from ansible_collections.gpugate.host.plugins.module_utils._images.history.steps import read_steps
from support.corpus import corpus
from support.image_samples import run

WHEELS = "https://download.pytorch.org/whl"


def live(*commands, library=CUDA, env=()):
    copies = read_contents(env, {}, [run(command) for command in commands]).live(library)
    return [(copy.framework or copy.source, copy.version, copy.stated) for copy in copies]


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("pip install torch==2.7.1", ("PyTorch", (12, 6), False)),
        ("python3.11 -m pip install 'Torch == 2.10.0'", ("PyTorch", (12, 8), False)),
        ("pip install torch~=2.5.0", ("PyTorch", (12, 4), False)),
        ("pip install 'torch>=2.1'", ("PyTorch", (), False)),
        ("pip install torch==2.99.0", ("PyTorch", (), False)),
        ("pip install vllm==0.6.0", ("PyTorch", (), False)),
        ("pip install torch==2.7.1 -i ${INDEX}", ("PyTorch", (), False)),
        ("/opt/venv/bin/pip3 install torch==2.1.0+cu118", ("PyTorch", (11, 8), True)),
        (f"uv pip install --index-url={WHEELS}/cu130 torch", ("PyTorch", (13, 0), True)),
        (f"pip install torch --extra-index-url {WHEELS}/cu121", ("PyTorch", (), False)),
        (f"uv pip install torch --extra-index-url {WHEELS}/cu121", ("PyTorch", (12, 1), False)),
        (f"pip install torch==2.6.0 --extra-index-url {WHEELS}/cu118", ("PyTorch", (11, 8), False)),
        (f"pip install torch==2.8.0 --extra-index-url {WHEELS}/cu118", ("PyTorch", (12, 8), False)),
        (f"pip install torch==2.12.0 --extra-index-url {WHEELS}/cu129", ("PyTorch", (), False)),
        (f"pip install torch -i {WHEELS}/cu118 --extra-index-url https://pypi.example", ("PyTorch", (), False)),
        ("pip install torch==2.7.1 > /tmp/log 2>&1", ("PyTorch", (12, 6), False)),
        (f"pip install {WHEELS}/cu118/torch-2.0.1%2Bcu118-cp310-cp310-linux_x86_64.whl", ("PyTorch", (11, 8), True)),
        (f"PIP_INDEX_URL={WHEELS}/cu126 pip install torch==2.11.0", ("PyTorch", (12, 6), True)),
        (f"export PIP_INDEX_URL={WHEELS}/cu126; pip install torch==2.11.0", ("PyTorch", (12, 6), True)),
        (f"pip config set global.index-url {WHEELS}/cu126 && pip install torch==2.11.0", ("PyTorch", (12, 6), True)),
        ('bash -lc "conda run -n a pip install torch==2.4.1"', ("PyTorch", (12, 1), False)),
        ("pip install 'tensorflow[and-cuda]==2.14.0'", ("TensorFlow", (11, 8), False)),
        ("pip install jax[cuda12_pip]", ("JAX", (12,), True)),
        ("conda install -y pytorch pytorch-cuda=12.1 -c pytorch -c nvidia", ("PyTorch", (12, 1), True)),
        ("micromamba create -n a 'pytorch=2.8.0=cuda129_generic*'", ("PyTorch", (12, 9), True)),
        ("mamba install -c nvidia/label/cuda-12.4.0 cuda-toolkit", ("conda", (12, 4), True)),
        ("conda install conda-forge::cudatoolkit=11.3", ("conda", (11, 3), True)),
        ("pip install nvidia-cuda-runtime-cu12==12.4.127", ("pip", (12, 4), True)),
        ("apt-get -y install cuda-toolkit-12-4", ("apt", (12, 4), True)),
        ("dnf install -y cuda-cudart-12-8-12.8.90-1", ("dnf", (12, 8), True)),
        ("sh cuda_12.1.0_530.30.02_linux.run --silent", ("runfile", (12, 1), True)),
    ],
)
def test_one_copy(command, expected):
    assert live(command) == [expected]


@pytest.mark.parametrize(
    "command",
    [
        f"pip install torch --index-url {WHEELS}/cpu",
        f"pip install torch --index-url {WHEELS}/rocm6.2",
        "pip install torch==2.3.0+cpu",
        "pip install torchmetrics jax",
        "conda install pytorch cpuonly -c pytorch",
        "echo pip install torch",
        "true\n# pip install torch",
        "apt-get install libcurl4-openssl-dev libnvidia-compute-535 cuda-drivers-535 cuda-keyring",
    ],
)
def test_no_copy(command):
    assert live(command) == []


@pytest.mark.parametrize(
    ("later", "versions"),
    [
        ("pip install torch torchvision", [(12, 1)]),
        ("pip install -U torchvision", [(12, 1)]),
        ("pip install torch==2.3.0", [(12, 1)]),
        ("pip install torch==2.8.0", [(12, 8)]),
        ("pip install -U torch", [()]),
        (f"pip install torch==2.3.0 -i {WHEELS}/cu118", [(12, 1)]),
        (f"pip install --force-reinstall torch==2.3.0 -i {WHEELS}/cu118", [(11, 8)]),
        ("/opt/other/bin/pip install torch==2.8.0", [(12, 1), (12, 8)]),
        ("/opt/other/bin/pip uninstall -y torch", [(12, 1)]),
        ("pip install torch==2.3.0+cpu", []),
        ("pip uninstall -y torch", []),
    ],
)
def test_a_later_step_has_the_last_word_only_where_pip_would_act(later, versions):
    assert [version for _, version, _ in live("pip install torch==2.3.0", later)] == versions


def test_packages_of_the_bases_release_are_the_base():
    found = live("apt-get install cuda-cudart-12-1", "apt-get install libcublas-11-8", env=["CUDA_VERSION=12.1.1"])
    assert found == [("base", (12, 1), True), ("apt", (11, 8), True)]


def test_cudnn_from_each_source():
    commands = ("apt-get install libcudnn9-cuda-12", "conda install cudnn=8.9", "pip install torch==2.4.1")
    assert live(*commands, library=CUDNN) == [("apt", (9,), True), ("conda", (8, 9), True), ("PyTorch", (9,), False)]


def test_pypis_table_is_not_applied_to_arm():
    assert read_contents([], {}, [run("pip install torch==2.7.1")], "arm64").live(CUDA)[0].version == ()


@pytest.mark.parametrize(
    "history",
    [
        ["ENV V=2.7.1", "RUN /bin/sh -c pip install torch==$V # buildkit"],
        ["RUN |2 FLAGS=-a -b V=2.7.1 /bin/bash -o pipefail -c pip install torch==${V} # buildkit"],
        ["/bin/sh -c #(nop)  ENV A=b V=2.7.1", '/bin/sh -c pip   install \\\n "torch==$V"'],
        ["|1 V=2.7.1 /bin/bash --login -c test -n $V && P='torch=='$V || P=torch; pip install $P"],
        ["RUN pip install torch==${V:-2.7.1}"],
    ],
)
def test_each_builders_spelling(history):
    assert read_steps(history, {})[-1].commands[-1] == ("pip", "install", "torch==2.7.1")


def test_work_is_bounded_by_budgets():
    steps = read_steps(["ENV A=" + "x " * 4000, *[run("B=$A$A; C=$B$B; echo " + "$C " * 4000)] * 5000], {"A": "x" * 99})
    assert steps[-1].index == 5000
    assert sum(len(word) for step in steps for command in step.commands for word in command) < 500_000


def test_inferences_agree_with_what_pip_resolves():
    for requirement, resolved in json.loads(corpus("cuda/wheels.json").read_text()).items():
        runtime = next((version for name, version in resolved.items() if name.startswith("nvidia-cuda-runtime")), "")
        found = [version for _, version, _ in live(f"pip install '{requirement}'")]
        assert len(found) == bool(runtime), requirement
        for version in found:
            assert leading_version(runtime)[: len(version)] == version, requirement
            assert len(version) == 2 or not requirement.startswith("torch=="), requirement
