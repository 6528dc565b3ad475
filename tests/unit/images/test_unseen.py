import json

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._images.examine import examine
from ansible_collections.gpugate.host.plugins.module_utils._images.image import build_image
from support.image_reading import verdict_on
from support.image_samples import GB, T4, base_env, documents, run

MB = 10**6
BASE = [("ADD rootfs.tar /", 30 * MB), (run("apt-get install -y cuda-cudart-12-1 && apt-mark hold x"), GB)]
TORCH = (run("python -m venv /v && pip install torch==2.3.0 numpy && pip cache purge"), 3 * GB)
DEVEL = (run("apt-get install -y cuda-nvcc-12-1"), GB)
NEW, OLD = "pip install torch==2.14.1", "pip install torch==2.3.0"


def answer(*steps, env=()):
    image = build_image("app", "digest", *map(json.loads, documents([*base_env("12.1"), *env], [*BASE, *steps])))
    return verdict_on(examine(image), T4)


@pytest.mark.parametrize(
    "steps",
    [
        [(run("pip install -r requirements.txt"), 3 * GB)],
        [(run("pip install torch==2.3.0 -r requirements.txt"), 3 * GB)],
        [(run("pip install torch==2.3.0 git+https://git.example/x"), 3 * GB)],
        [(run("pip install ultralytics"), 3 * GB)],
        [(run("pip install torch==2.3.0 $EXTRAS"), 3 * GB)],
        [(run("poetry install"), 3 * GB)],
        [(run("conda env create -f environment.yml"), 3 * GB)],
        [(run("bash install.sh"), 3 * GB)],
        [(run("curl https://files.example/env.tgz | tar xz"), 3 * GB)],
        [(run("apt-get install python3-torch-cuda"), 3 * GB)],
        [("COPY /opt/venv /opt/venv # buildkit", 3 * GB)],
        [("COPY /build/k /app/k # buildkit", MB)],
        [("", 3 * GB)],
        [(run("/usr/local/cuda/bin/nvcc k.cu"), 20_000)],
        [DEVEL, TORCH, (run("make"), MB)],
        [DEVEL, TORCH, (run("pip install -e ."), MB)],
        [TORCH, (run("pip install xformers"), 3 * GB)],
        [(run("pip install torch==2.3.0 faster-whisper"), 3 * GB)],
        [(run("pip install ctranslate2"), 30 * MB)],
        [(run("pip install torch==2.3.0+cpu xgboost"), 400 * MB)],
        [TORCH, (run("pip install onnxruntime-gpu"), 300 * MB)],
        [(run(NEW), 3 * GB), (run("pip install -r requirements.txt"), 3 * GB)],
        [(run(f"/a/bin/{NEW}"), 3 * GB), (run(f"/b/bin/{OLD}"), 3 * GB)],
    ],
)
def test_a_step_that_may_hide_gpu_code_makes_the_verdict_unknown(steps):
    found = answer(*steps)
    assert (found["verdict"], found["lowest_driver"]) == ("unknown", None)
    assert "read_layers" in found["reasons"][0]


def test_another_gpu_package_does_not_excuse_a_framework_that_cannot_run():
    assert answer((run(f"{NEW} xgboost"), 3 * GB))["verdict"] == "incompatible"


@pytest.mark.parametrize(
    "steps",
    [
        [],
        [TORCH, (run("pip install ctranslate2 && pip uninstall ctranslate2"), MB)],
        [(run("pip install requests"), 2 * MB), ("COPY main.py / # buildkit", 2000), (run("nvcc --version"), 0)],
        [TORCH, (run("pip install -r requirements.txt"), 20 * MB), ("COPY . /app # buildkit", 5 * MB)],
        [TORCH, (run("if true; then sudo chown -R app /v; fi"), 3 * GB)],
    ],
)
def test_a_step_that_cannot_leaves_the_verdict(steps):
    assert answer(*steps)["verdict"] == "native"


@pytest.mark.parametrize(
    ("path", "elsewhere"),
    [
        ("/usr/local/cuda/bin:/usr/bin", f". /opt/a/bin/activate && {NEW}"),
        ("/root/.local/bin:/usr/local/bin", f"uv {NEW} --python=/opt/a/bin/python3"),
        ("/opt/conda/bin", f"conda run -n a {NEW}"),
        ("/opt/conda/envs/b/bin", f"conda activate a && {NEW}"),
    ],
)
def test_an_environment_that_is_not_on_path_replaces_nothing_and_decides_nothing(path, elsewhere):
    found = answer((run(OLD), 3 * GB), (run(elsewhere), 3 * GB), env=[f"PATH={path}"])
    assert found["verdict"] == "native"
    assert [(copy["version"], copy["removed"]) for copy in found["cuda_copies"][1:]] == [
        ("12.1", False),
        ("13.0", False),
    ]


def test_layers_that_the_history_does_not_account_for_are_unseen():
    manifest, config = map(json.loads, documents(base_env("12.1"), BASE))
    assert (
        verdict_on(examine(build_image("app", "digest", manifest, {**config, "history": []})), T4)["verdict"]
        == "unknown"
    )
