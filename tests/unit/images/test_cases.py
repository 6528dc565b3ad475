"""Hard images, each with a host and its right verdict, model-labelled from wheels' files and public reports."""

import json
from pathlib import Path

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._base.versions import leading_version
from ansible_collections.gpugate.host.plugins.module_utils._images.container_check import check_container
from ansible_collections.gpugate.host.plugins.module_utils._images.examine import examine
from ansible_collections.gpugate.host.plugins.module_utils._images.image import build_image
from ansible_collections.gpugate.host.plugins.module_utils._images.layers.scan import Cache, Reader
from support import image_samples
from support.corpus import corpus
from support.image_layers import elf, fatbin, tar
from support.image_reading import verdict_on

CASES = [
    json.loads(line) for line in Path(image_samples.__file__).with_name("image_cases.jsonl").read_text().splitlines()
]
each_case = pytest.mark.parametrize("case", CASES, ids=[case["id"] for case in CASES])


def content(facts):
    if "text" in facts:
        return facts["text"]
    code = fatbin(*facts["fatbin"], isa=leading_version(facts.get("ptx_isa", "8.0"))) if "fatbin" in facts else b""
    bundle = b"".join(f"hipv4-amdgcn-amd-amdhsa--{target}\0".encode() for target in facts.get("targets", ()))
    return elf(code + bundle, facts.get("needed", ()))


def image_of(case):
    described = case["image"]
    if "corpus" in described:
        folder = corpus("cuda/images") / described["corpus"]
        documents = [(folder / f"{name}.json").read_text() for name in ("manifest", "config")]
    else:
        base = leading_version(described.get("require_id", ""))
        branches = {(13, 0): (535, 550, 570), (11, 8): (450, 470)}.get(base, (470, 535))
        env = [*(image_samples.base_env(f"{base[0]}.{base[1]}", *branches) if base else ()), *described["env"]]
        documents = image_samples.documents(env, described["history"], described.get("architecture", "amd64"))
    return build_image(case["id"], "digest", *map(json.loads, documents))


def card_of(case):
    return {"vendor": "nvidia", **case["host"]}


@each_case
def test_the_history_gives_the_right_verdict_or_none(case):
    answer = verdict_on(examine(image_of(case)), card_of(case))
    assert answer["verdict"] in (case["expected"], "unknown")
    assert answer["verdict"] != "unknown" or "read_layers" in answer["reasons"][0]


def test_the_history_alone_settles_what_it_shows():
    composed = [case for case in CASES if "corpus" not in case["image"]]
    settled = [case for case in composed if verdict_on(examine(image_of(case)), card_of(case))["verdict"] != "unknown"]
    assert len(settled) >= 17


@each_case
def test_the_files_give_the_right_verdict(case):
    image, reader = image_of(case), Reader(Cache(None))
    layers = [
        *[tar({})] * (len(image.layers) - 1),
        tar({path: content(facts) for path, facts in case["files"].items()}),
    ]
    answer = verdict_on(examine(image, [reader.scan([each], len(each)) for each in layers], reader), card_of(case))
    assert answer["verdict"] == case["expected"], answer["reasons"]
    assert case.get("must_name", "") in " ".join(answer["reasons"])
    assert answer["decided_by"] is None or answer["decided_by"][1:] in case["files"]


@each_case
def test_the_gate_refuses_only_what_cannot_run_and_is_silent_on_the_unknown(case):
    image = image_of(case)
    sizes = [image.step_sizes.get(step, 0) for step in range(len(image.history))]
    architecture = image.platform.partition("/")[2]
    finding = check_container(
        image.env, {}, image.history, [], [card_of(case)], "native", "x86_64", architecture, sizes
    )
    verdict = verdict_on(examine(image), card_of(case))["verdict"]
    assert bool(finding and finding.incompatible) == (verdict == "incompatible")
    assert finding is None or verdict != "unknown"
