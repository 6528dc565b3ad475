import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpugate.host.plugins.module_utils._base.versions import leading_version
from ansible_collections.gpugate.host.plugins.module_utils._images.cuda.cards import (
    HostCard,
    driver_ceiling,
    requirement_brand,
)
from ansible_collections.gpugate.host.plugins.module_utils._images.cuda.requirement import (
    evaluate,
    evaluate_all,
    is_disabled,
    requirements_in,
)
from support.corpus import corpus

T4 = HostCard(driver="535.154.05", ceiling=(12, 2), brand="Nvidia", capability=(7, 5))


def test_every_answer_of_nvidias_own_evaluator_is_matched():
    cases = json.loads(corpus("cuda/verdicts.json").read_text())
    assert cases
    for case in cases:
        card = HostCard(
            driver=case["driver"],
            ceiling=leading_version(case["cuda"]),
            brand=case["brand"] or "",
            capability=leading_version(case["arch"] or ""),
        )
        outcome = evaluate(case["require"], card)
        assert (outcome.satisfied, outcome.error) == (case["satisfied"], case["error"]), case


@pytest.mark.parametrize(
    ("expression", "satisfied"),
    [
        ("cuda>=12.6", False),
        ("cuda<12.10", True),
        ("cuda=12.2.0.0", True),
        ("cuda>=12..2.", True),
        ("  cuda>=13  ,driver>500,, ", True),
        ("cuda>=13 , cuda>=12", False),
        ("brand=geforce brand=NVIDIA,arch<8", True),
        ("brand=nvidia,arch>=8 driver<535", False),
    ],
)
def test_grammar(expression, satisfied):
    assert evaluate(expression, T4).satisfied is satisfied


@pytest.mark.parametrize("expression", ["cuda=>12", "=12", "cuda>=.1", "cuda>=\u0661\u0662", "cuda>=" + "9" * 5000])
def test_malformed_terms(expression):
    assert evaluate(expression, T4).error == "invalid expression"


def test_a_missing_fact_leaves_the_answer_open_unless_another_term_settles_it():
    card = HostCard(ceiling=(12, 2))
    assert evaluate("driver>=450", card).satisfied is None
    assert evaluate("driver>=450 cuda>=12", card).satisfied is True
    assert evaluate_all(["driver>=450", "cuda>=12"], card).satisfied is None
    assert evaluate_all(["driver>=450", "cuda>=13"], card).satisfied is False


def test_which_variables_count():
    env = {"NVIDIA_REQUIRE_ARCH": "arch>=8", "NVIDIA_REQUIRE_JETPACK_HOST_MOUNTS": "x", "CUDA_VERSION": "12.3.2.001"}
    assert requirements_in(env) == ("arch>=8", "cuda>=12.3")
    assert requirements_in({**env, "NVIDIA_REQUIRE_CUDA": "cuda>=9.0"}) == ("arch>=8", "cuda>=9.0")


@pytest.mark.parametrize(("value", "disabled"), [("1", True), ("True", True), ("yes", False), ("0", False)])
def test_disabling_takes_go_booleans(value, disabled):
    assert is_disabled({"NVIDIA_DISABLE_REQUIRE": value}) is disabled


@given(st.lists(st.integers(0, 600), min_size=1, max_size=4))
def test_exactly_one_order_holds(parts):
    version = ".".join(map(str, parts))
    assert sum(evaluate(f"driver{symbol}{version}", T4).satisfied for symbol in "<=>") == 1


def test_tables_agree_with_the_sourced_ones():
    table = json.loads(corpus("cuda/driver-table.json").read_text())
    for row in table["native_driver_ga"]:
        if row["linux"]:
            assert driver_ceiling(leading_version(row["linux"])) == leading_version(row["cuda"])
        if row["windows"]:
            assert driver_ceiling(leading_version(row["windows"]), wsl=True) == leading_version(row["cuda"])
    for row in table["brands"]:
        assert requirement_brand(row["product_brand"]) == row["require_brand"]
