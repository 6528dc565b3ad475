import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpugate.host.plugins.module_utils._images import container_check
from support.image_samples import RTX_3090, RTX_5090, T4, base_env, run


def check(env, *gpus, history=(), container_env=()):
    return container_check.check_container(env, {}, history, container_env, gpus, "native")


def test_an_incompatible_image_is_named_with_the_cure():
    finding = check(base_env("13.0", 535), T4, RTX_3090)
    assert finding.incompatible
    assert "install driver 580.65.06" in finding.message


def test_a_wheel_alone_can_be_incompatible():
    assert check([], T4, history=[run("pip install torch==2.11.0")]).incompatible


@pytest.mark.parametrize(
    ("env", "card", "words"),
    [
        (base_env("12.6"), T4, "minor-version"),
        (base_env("12.6", 535), RTX_3090, "error 804"),
        ([*base_env("12.2"), "NVIDIA_REQUIRE_ARCH=arch>=8"], T4, "may fail"),
        (base_env("12.6"), RTX_5090, "PTX"),
    ],
)
def test_a_risk_warns_without_refusing(env, card, words):
    finding = check(env, card)
    assert not finding.incompatible
    assert words in finding.message


@pytest.mark.parametrize(
    ("env", "card"),
    [
        ([], T4),
        (base_env("14.0"), T4),
        (base_env("12.2"), T4),
        (base_env("12.6", 535), T4),
        (base_env("13.0", 535), T4),
        (base_env("13.0"), {"vendor": "amd"}),
        (base_env("13.0"), {**T4, "state": "lost"}),
    ],
)
def test_silence_where_there_is_nothing_to_act_on(env, card):
    assert check(env, card) is None


def test_the_container_has_the_last_word_on_disabling():
    disabled = [*base_env("13.0"), "NVIDIA_DISABLE_REQUIRE=true"]
    assert check(disabled, T4) is None
    assert check(base_env("13.0"), T4, container_env=["NVIDIA_DISABLE_REQUIRE=1"]) is None
    assert check(disabled, T4, container_env=["NVIDIA_DISABLE_REQUIRE=0"]).incompatible


def test_the_container_changes_the_requirement_but_not_the_images_cuda():
    assert not check(base_env("12.2"), T4, container_env=["NVIDIA_REQUIRE_CUDA=cuda>=13.0"]).incompatible
    assert check(base_env("13.0"), T4, container_env=["CUDA_VERSION=11.8", "NVIDIA_REQUIRE_CUDA="]).incompatible


def test_the_images_text_is_masked_and_short():
    finding = check(["CUDA_VERSION=12.2", "NVIDIA_REQUIRE_X=arch>9,\x1b[2J,token=opensesame," + "x" * 5000], T4)
    assert "opensesame" not in finding.message
    assert finding.message.isprintable()
    assert len(finding.message) < 400


WORDS = (
    "pip conda apt-get install uninstall torch pytorch-gpu torch== jax[cuda] cuda-0-0 cuda cudnn cuda-compat-1-1 -i -c "
    "-r sh export config set A=$A $A ${ ' \" '' && || ; ( \n |2 RUN ENV #(nop) cu126 1.2 nvidia-cuda-runtime \ud800"
)
TEXT = st.lists(st.sampled_from(WORDS.split(" ")), max_size=12).map(" ".join)


@given(st.lists(TEXT, max_size=4), st.text("0123456789.", max_size=5), st.text("cuda<>=!,.019 ", max_size=12))
def test_odd_images_never_raise(history, version, require):
    finding = check([f"CUDA_VERSION={version}", f"NVIDIA_REQUIRE_CUDA={require}"], T4, RTX_3090, history=history)
    assert finding is None or finding.message.isprintable()


def test_the_gate_imports_nothing_heavy_with_it():
    collections = Path(__file__).resolve().parents[3] / "collections"
    program = (
        f"import sys; sys.path.insert(0, {str(collections)!r}); import {container_check.__name__}; print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-IS", "-c", program], check=True, capture_output=True, text=True).stdout
    assert not {"ssl", "http", "urllib.request", "subprocess", "ansible"} & set(loaded.split())
