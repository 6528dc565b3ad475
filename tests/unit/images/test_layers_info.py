import json

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._base.text import mask
from ansible_collections.gpugate.host.plugins.module_utils._images.answers import describe_layers
from ansible_collections.gpugate.host.plugins.module_utils._images.cuda.cards import recorded_cards
from ansible_collections.gpugate.host.plugins.module_utils._images.examine import examine
from ansible_collections.gpugate.host.plugins.module_utils._images.image import build_image
from support.corpus import corpus
from support.image_samples import GB, RTX_5090, T4, THREE_COPIES, V100, base_env, documents, run


def describe(env, steps, *gpus, edit=lambda config: None):
    manifest, config = map(json.loads, documents(env, steps))
    edit(config)
    return describe_layers(examine(build_image("sample", "digest", manifest, config)), recorded_cards(gpus, "native"))


def advice(result):
    return {each["kind"]: each for each in result["advice"]}


def test_three_copies_are_listed_and_the_advice_is_ranked():
    result = describe(*THREE_COPIES, T4)
    assert [
        (copy["framework"] or copy["source"], copy["library"], copy["version"], copy["certainty"])
        for copy in result["cuda_copies"]
    ] == [
        ("base", "CUDA", "11.8", "stated"),
        ("base", "cuDNN", "8.9", "stated"),
        ("PyTorch", "CUDA", "12.6", "stated"),
        ("PyTorch", "cuDNN", "9", "inferred"),
        ("PaddlePaddle", "CUDA", "11.8", "stated"),
        ("PaddlePaddle", "cuDNN", None, "inferred"),
    ]
    assert [(each["kind"], each["saves_at_most"] / GB) for each in result["advice"]] == [
        ("mixed_cuda_builds", 5),
        ("cache", 5),
        ("unused_base_cuda", 4.5),
        ("runtime_base", 2.4),
        ("unused_base_cudnn", 0.7),
    ]
    assert (result["layers"][4]["size"], result["layers"][4]["step"]) == (5 * GB, 5)
    assert result["layers"][4]["created_by"].startswith("RUN pip install torch==2.7.1")


@pytest.mark.parametrize(
    ("gpus", "cuda"),
    [
        ([{**T4, "driver_version": "570.26", "cuda_version": "12.8"}], "12.6"),
        ([T4], "11.8"),
        ([T4, V100], "11.8"),
        ([RTX_5090], "13.0"),
        ([RTX_5090, V100], None),
        ([], None),
    ],
)
def test_advice_names_only_a_cuda_that_every_host_runs(gpus, cuda):
    assert advice(describe(*THREE_COPIES, *gpus))["mixed_cuda_builds"]["cuda"] == cuda


def test_a_runtime_base_is_not_named_where_a_host_cannot_run_it():
    image = (base_env("13.0"), [(run("apt-get install cuda-nvcc-13-0"), GB)])
    assert "13.0" in advice(describe(*image, RTX_5090))["runtime_base"]["text"]
    assert "13.0" not in advice(describe(*image, RTX_5090, T4))["runtime_base"]["text"]


def test_the_base_stays_where_a_host_needs_its_cuda_compat():
    image = (base_env("12.4", 470), [(run("apt install cuda-cudart-12-4"), GB), (run("pip install torch==2.6.0"), GB)])
    assert "unused_base_cuda" in advice(describe(*image, T4))
    assert "unused_base_cuda" not in advice(describe(*image, T4, V100))


def test_the_base_stays_where_a_framework_loads_it():
    env, steps = THREE_COPIES
    result = describe(env, [*steps, (run("pip install onnxruntime-gpu"), GB)], T4)
    assert not {"unused_base_cuda", "unused_base_cudnn"} & advice(result).keys()
    assert "ONNX Runtime" in result["notes"][0]


@pytest.mark.parametrize("command", ["pip install ctranslate2", "pip install -r requirements.txt"])
def test_the_base_stays_where_the_history_hides_what_may_load_it(command):
    env, steps = THREE_COPIES
    result = describe(env, [*steps, (run(command), GB)], T4)
    assert not {"unused_base_cuda", "unused_base_cudnn"} & advice(result).keys()


def test_a_replaced_framework_still_weighs():
    result = describe([], [(run("pip install torch==2.3.0"), 2 * GB), (run("pip install torch==2.8.0"), 3 * GB)])
    assert advice(result)["replaced_copy"]["saves_at_most"] == 2 * GB
    assert "mixed_cuda_builds" not in advice(result)


@pytest.mark.parametrize(
    ("history", "leaves_cache"),
    [
        ([run("pip install numpy")], True),
        ([run("pip install numpy"), run("rm -rf /root/.cache")], True),
        ([run("pip install numpy && rm -rf /root/.cache")], False),
        ([run("pip --no-cache-dir install numpy")], False),
        (["ENV PIP_NO_CACHE_DIR=1", run("pip install numpy")], False),
        ([run("uv sync --frozen")], False),
        ([run("uv pip install numpy")], False),
        ([run("conda install numpy")], True),
        ([run("conda install numpy && conda clean -afy")], False),
        ([run("apt-get update && apt-get install git")], True),
        ([run("dnf -y install git && dnf clean all")], False),
    ],
)
def test_caches(history, leaves_cache):
    assert ("cache" in advice(describe([], [(entry, GB) for entry in history]))) is leaves_cache


def test_a_history_shows_the_usual_ways_to_12_gb():
    steps = [
        ("COPY . /app # buildkit", 3 * GB),
        (run("huggingface-cli download org/model"), 5 * GB),
        (run("chown -R app /app"), 4 * GB),
        (run("rm -rf /app/data"), 100),
    ]
    found = [(each["kind"], each["saves_at_most"] / GB, each["steps"]) for each in describe([], steps)["advice"]]
    assert found == [("model_weights", 5, [1]), ("overwritten", 4, [2]), ("build_context", 3, [0]), ("deleted", 3, [0])]


@pytest.mark.parametrize(
    ("edit", "note"),
    [
        (lambda config: config.pop("history"), "is missing"),
        (lambda config: config["history"].pop(0), "does not match"),
        (lambda config: config["history"].append({}), "does not match"),
    ],
)
def test_sizes_are_not_attributed_by_guesswork(edit, note):
    result = describe(*THREE_COPIES, edit=edit)
    assert {layer["created_by"] for layer in result["layers"]} == {None}
    assert all(each["saves_at_most"] is None for each in result["advice"])
    assert result["cuda_copies"][0]["version"] == "11.8"
    assert note in result["notes"][0]


@pytest.mark.parametrize(
    "command",
    [
        "pip install -i https://me:opensesame@pypi.example/simple x",
        "git clone https://me:a@opensesame@git.example/x",
        "DB_PASSWORD='well opensesame' ./setup",
        "PGPASSWORD=opensesame psql",
        "AWS_SECRET_ACCESS_KEY=opensesame aws s3 ls",
        "hf login --token opensesame",
        "wget --http-password=opensesame x",
        "wget 'https://x.example/a?sv=1&sig=opensesame'",
        "curl -fsSL -u me:opensesame x",
        'curl -H "Authorization: Bearer opensesame" x',
        "echo 'root:opensesame' | chpasswd",
        "echo opensesame | docker login --password-stdin",
        "sshpass -p opensesame ssh x",
        "echo machine x login me password opensesame > .netrc",
        """echo '{"api_key": "opensesame"}' > a.json""",
        "echo '-----BEGIN RSA PRIVATE KEY-----\nopensesame\n-----END RSA PRIVATE KEY-----' > id",
        "./fetch ghp_" + "opensesame" * 3,
    ],
)
def test_secrets_in_history_are_masked(command):
    assert "opensesame" not in json.dumps(describe([], [(run(command), GB)]))


def test_a_secret_argument_is_masked_wherever_it_recurs():
    result = describe([], [("RUN |1 HF_TOKEN=open sesame /bin/sh -c ./fetch open sesame # buildkit", GB)])
    assert result["layers"][0]["created_by"] == "RUN ./fetch ********"
    assert "secret" in result["notes"][-1]


def test_ordinary_commands_are_left_readable():
    command = "pip install tokenizers==0.19 keyring==25 && mkdir -p /a && apt-key add - && python -u x.py"
    assert mask(command) == command
    assert describe(["GPG_KEY=A035C8C19219BA82"], [])["notes"] == []


# Model-labelled, from reading each history: who brings which CUDA, and the advice that saves most.
CAPTURED = {
    "alfpark": ({("base", "8.0")}, "runtime_base"),
    "ghcr.io": ({("base", "12.4")}, "cache"),
    "huggingface": ({("base", "12.1"), ("PyTorch", "12.1")}, "runtime_base"),
    "mcr.microsoft.com_aifx": ({("base", "11.8"), ("PyTorch", "11.8")}, "runtime_base"),
    "mcr.microsoft.com_azureml": ({("base", "11.8")}, "runtime_base"),
    "pytorch*devel": ({("base", "12.1"), ("PyTorch", "12.1")}, "unused_base_cuda"),
    "pytorch*runtime": ({("PyTorch", "12.1")}, None),
}


@pytest.mark.parametrize("pattern", CAPTURED)
def test_captured_images(pattern):
    (folder,) = corpus("cuda/images").glob(f"{pattern}*")
    manifest, config = (json.loads((folder / f"{name}.json").read_text()) for name in ("manifest", "config"))
    result = describe_layers(examine(build_image(pattern, "digest", manifest, config)), recorded_cards([T4], "native"))
    copies = [copy for copy in result["cuda_copies"] if copy["library"] == "CUDA"]
    found = {(copy["framework"] or copy["source"], copy["version"]) for copy in copies}
    assert (found, next((each["kind"] for each in result["advice"]), None)) == CAPTURED[pattern]
    assert all(layer["created_by"] for layer in result["layers"])
    assert all(0 < each["saves_at_most"] < result["size"] for each in result["advice"])
