import json

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._images.answers import (
    cards_in_question,
    describe_compatibility,
    installed_toolkit,
)
from ansible_collections.gpugate.host.plugins.module_utils._images.cuda import cards as what_if
from ansible_collections.gpugate.host.plugins.module_utils._images.cuda.cards import Supposition, recorded_cards
from ansible_collections.gpugate.host.plugins.module_utils._images.history.evidence import (
    described_contents,
    read_contents,
)
from support.corpus import corpus
from support.image_samples import RTX_3090, RTX_5090, T4, V100, base_env, gpu, inventory, run

P100 = gpu("Tesla P100", "580.95.05", "13.0", "Tesla", "6.0")
V100_580 = gpu("Tesla V100", "580.95.05", "13.0", "Tesla", "7.0")


def answer(env, *gpus, commands=(), platform="native"):
    contents = read_contents(env, {}, [run(command) for command in commands])
    return describe_compatibility(contents, recorded_cards(gpus, platform), None)


def torch(build):
    return [f"pip install torch --index-url https://download.pytorch.org/whl/{build}"]


def test_an_old_base_with_a_new_wheel_works_on_a_t4_by_minor_version_compatibility():
    result = answer(base_env("11.8", 470), T4, commands=torch("cu126"))
    assert (result["requirement_satisfied"], result["verdict"]) == (True, "minor_version")
    assert [copy["verdict"] for copy in result["cuda_copies"]] == ["native", "minor_version"]
    assert (result["driver_cuda"], result["runtime_cuda"]) == ("12.2", "12.6")
    assert (result["lowest_driver"], result["lowest_native_driver"]) == ("525.60.13", "560.28.03")
    assert "PTX" in result["reasons"][0]


def test_a_bare_requirement_fails_on_a_t4_where_cuda_would_work():
    result = describe_compatibility(described_contents("cuda>=12.6", (12, 6), ()), recorded_cards([T4], "native"), None)
    assert (result["requirement_satisfied"], result["verdict"]) == (False, "minor_version")
    assert result["requirement_error"].startswith("unsatisfied condition: cuda>=12.6, please update")


def test_the_real_12_6_base_passes_on_a_t4_and_fails_on_a_geforce():
    entries = json.loads(corpus("cuda/require.json").read_text())
    require = next(entry["require"] for entry in entries if entry["id"] == "12.6.0")
    env = ["CUDA_VERSION=12.6.0", f"NVIDIA_REQUIRE_CUDA={require}"]
    assert answer(env, T4)["requirement_satisfied"] is True
    on_geforce = answer(env, RTX_3090)
    assert on_geforce["requirement_satisfied"] is False
    assert any("804" in reason for reason in on_geforce["reasons"])


@pytest.mark.parametrize(
    ("env", "commands", "card", "verdict", "because"),
    [
        (base_env("12.2"), [], T4, "native", "within the ceiling"),
        (base_env("13.0"), [], T4, "incompatible", "install driver 580.65.06"),
        (base_env("13.0", 535), [], T4, "forward_compat", "cuda-compat 13.0"),
        (base_env("13.0", 550), [], T4, "incompatible", "only branches 550"),
        (base_env("13.0", 535), [], RTX_3090, "incompatible", "on GeForce cards"),
        (base_env("13.0", 535), [], {**T4, "brand": None}, "unknown", "brand is not known"),
        (base_env("13.0", 535), ["rm -rf /usr/local/cuda/compat"], T4, "incompatible", "too far"),
        (base_env("13.1"), ["apt-get install cuda-compat-13-1"], T4, "forward_compat", "cuda-compat 13.1"),
        (base_env("13.0"), ["apt-get install cuda-compat-13-0"], T4, "unknown", "nothing shows"),
        (base_env("12.4", 470), torch("cu126"), V100, "forward_compat", "cuda-compat 12.4"),
        (base_env("11.8", 470), torch("cu126"), V100, "incompatible", "PyTorch's CUDA 12.6"),
        (base_env("11.8"), [], gpu("K80", "450.51.05", "11.0", "Tesla", "3.7"), "incompatible", "450.80.02"),
        (base_env("13.0"), [], P100, "incompatible", "has dropped"),
        ([], torch("cu128"), P100, "incompatible", "no kernels"),
        ([], torch("cu126"), RTX_5090, "incompatible", "whl/cu130"),
        (base_env("12.6"), [], RTX_5090, "ptx_only", "ships PTX"),
        ([], torch("cu117"), {**RTX_3090, "compute_capability": "8.9"}, "native", "within"),
        ([], ["pip install 'jax[cuda12]'"], T4, "minor_version", "may be above"),
        ([], ["pip install 'jax[cuda12]'"], RTX_5090, "unknown", "may or may not have kernels"),
        ([], torch("cu128"), V100_580, "unknown", "may or may not have kernels"),
        ([], ["pip install torch==2.11.0"], V100_580, "incompatible", "PyTorch 2.6 to 2.14 with --index-url"),
        ([], ["conda install pytorch=2.3.0 pytorch-cuda=12.1"], RTX_5090, "unknown", "may or may not"),
        (base_env("12.4"), [], {**V100_580, "driver_version": "590.44.01"}, "incompatible", "Stay on branch 580"),
        (base_env("12.1"), torch("cpu"), T4, "gpu_unused", "for the CPU alone"),
        ([], ["conda install pytorch cpuonly -c pytorch"], T4, "gpu_unused", "for the CPU alone"),
        ([], [*torch("cpu"), "pip install 'jax[cuda12]'"], T4, "minor_version", "JAX"),
        ([], ["pip install torch==2.11.0"], gpu("K80", "470.82.01", "11.4", "Tesla", "9.9"), "incompatible", "580"),
        ([], torch("cu130"), gpu("B200", "550.54.14", "12.4", "NVIDIA", "11.0"), "incompatible", "CUDA 12.4 or older"),
        ([], torch("cu130"), gpu("K20", "470.82.01", "11.4", "Tesla", "3.5"), "incompatible", "No PyTorch wheel"),
        ([], ["pip install 'jax[cuda13]'"], T4, "incompatible", "580.65.06"),
        (base_env("12.1"), ["pip install torch"], T4, "unknown", "does not show"),
        (base_env("12.10"), [], T4, "unknown", "tables lack that release"),
        (base_env("14.0"), [], T4, "unknown", "tables lack that release"),
        (base_env("12.1"), [], {**T4, "compute_capability": "99.0"}, "unknown", "tables lack compute capability"),
        (base_env("12.1"), [], {**T4, "driver_version": "999.1", "cuda_version": None}, "unknown", "lack driver"),
        (base_env("12.1"), [], {**T4, "state": "driver_broken"}, "unknown", "no working driver"),
        (["NVIDIA_REQUIRE_CUDA=cuda>=9.0"], [], T4, "unknown", "shows no CUDA"),
        (base_env("12.1"), [], {"vendor": "amd"}, "unknown", "no NVIDIA GPU"),
    ],
)
def test_verdicts(env, commands, card, verdict, because):
    result = answer(env, card, commands=commands)
    assert result["verdict"] == verdict
    assert because in result["reasons"][0]


def test_wsl_has_windows_drivers_and_no_forward_compatibility():
    result = answer(base_env("12.4", 470), {**V100, "driver_version": "472.12"}, platform="wsl")
    assert (result["verdict"], result["lowest_driver"]) == ("incompatible", "527.41")


def test_lowest_driver_counts_forward_compatibility_only_where_the_card_has_it():
    assert answer(base_env("13.0", 535), T4)["lowest_driver"] == "535"
    assert answer(base_env("13.0", 535), T4, RTX_3090)["lowest_driver"] == "580.65.06"
    assert answer(base_env("13.0", 535), P100)["lowest_driver"] is None


def test_the_worst_card_decides_and_is_named():
    result = answer(base_env("13.0", 535), T4, T4, RTX_3090)
    assert [card["verdict"] for card in result["cards"]] == ["forward_compat", "incompatible"]
    assert (result["verdict"], result["requirement_satisfied"]) == ("incompatible", False)
    assert result["reasons"][0].startswith("NVIDIA GeForce RTX 3090: ")


def test_a_new_cudnn_on_an_old_card_is_pointed_out():
    result = answer([*base_env("12.9"), "NV_CUDNN_VERSION=9.17.0.29"], P100)
    assert any("cuDNN older than 9.11" in reason for reason in result["reasons"])


def test_the_hosts_toolkit_is_reported_and_changes_nothing(tmp_path, monkeypatch):
    nvcc = tmp_path / "nvcc"
    nvcc.write_text("#!/bin/sh\necho 'Cuda compilation tools, release 13.0, V13.0.48'\n")
    nvcc.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    contents = described_contents(None, (13, 0), ())
    result = describe_compatibility(contents, recorded_cards([T4], "native"), installed_toolkit())
    assert (result["toolkit_cuda"], result["driver_cuda"], result["verdict"]) == ("13.0", "12.2", "incompatible")


def test_a_ceiling_that_does_not_belong_to_the_driver_is_questioned():
    assert "usually supports up to CUDA 12.2" in answer([], {**T4, "cuda_version": "11.8"})["reasons"][-1]


def test_a_supposed_driver_keeps_the_recorded_card_and_brings_its_own_ceiling(tmp_path):
    path = tmp_path / "inventory.json"
    path.write_text(json.dumps(inventory(T4)))
    (card,) = cards_in_question(path, Supposition(driver="580"), wsl=False)
    assert (card.ceiling, card.capability) == ((13, 0), (7, 5))
    (card,) = cards_in_question(path, Supposition(brand="GeForce"), wsl=False)
    assert (card.ceiling, card.capability) == ((12, 2), ())


def test_without_an_inventory_a_driver_must_be_given(tmp_path):
    with pytest.raises(GpugateError, match="give driver_version"):
        cards_in_question(tmp_path / "none", Supposition(), wsl=False)
    cards = cards_in_question(tmp_path / "none", Supposition(driver="525"), wsl=False)
    assert describe_compatibility(described_contents(None, (12, 6), ()), cards, None)["verdict"] == "minor_version"


@pytest.mark.parametrize(
    ("read", "typed", "expected"),
    [
        (what_if.read_cuda, " CUDA 12.6.3 ", (12, 6)),
        (what_if.read_cuda, 12.2, (12, 2)),
        (what_if.read_cuda, "12.10", (12, 10)),
        (what_if.read_driver, "R535", "535"),
        (what_if.read_driver, 570.26, "570.26"),
        (what_if.read_brand, " nvidia  rtx", "NvidiaRTX"),
        (what_if.read_brand, "vcs", "VCS"),
        (what_if.read_capability, 7.5, (7, 5)),
        (what_if.read_capability, "sm_120", (12, 0)),
    ],
)
def test_facts_as_people_type_them(read, typed, expected):
    assert read("it", typed) == expected


@pytest.mark.parametrize(
    ("read", "typed", "cause"),
    [
        (what_if.read_cuda, 12.10, "in quotes"),
        (what_if.read_cuda, 12, "with its minor"),
        (what_if.read_cuda, "535.154.05", "not a CUDA version"),
        (what_if.read_driver, 450.80, "in quotes"),
        (what_if.read_driver, "12.2", "not a driver version"),
        (what_if.read_driver, True, "not a driver version"),
        (what_if.read_brand, "Tesla T4", "Product Brand"),
        (what_if.read_capability, 75, "such as '7.5'"),
    ],
)
def test_mistyped_facts_name_the_cause(read, typed, cause):
    with pytest.raises(GpugateError, match=cause):
        read("it", typed)
