import base64
import json

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._images.answers import contents_from_result, describe_layers
from ansible_collections.gpugate.host.plugins.module_utils._images.cuda.cards import Supposition
from ansible_collections.gpugate.host.plugins.module_utils._images.examine import examine
from ansible_collections.gpugate.host.plugins.module_utils._images.image import build_image
from ansible_collections.gpugate.host.plugins.module_utils._images.report import build_fleet, build_report, cards_of
from support.image_layers import SITE
from support.image_reading import examine_layers
from support.image_samples import T4, THREE_COPIES, V100, documents, inventory

IMAGE = build_image("app", "digest", *map(json.loads, documents(*THREE_COPIES)))
UNREACHABLE = {"unreachable": True, "msg": "timed out"}


def slurped(document):
    return {"content": base64.b64encode(json.dumps(document).encode())}


def report(hosts, **supposed):
    fleet = build_fleet(hosts, Supposition(**supposed))
    results = [describe_layers(examine(IMAGE), cards_of(fleet.values())), {"item": "gone", "msg": "No such tag."}]
    return build_report(results, fleet)


def test_every_host_and_image_gets_a_cell():
    hosts = {
        "a": slurped(inventory(T4)),
        "b": slurped(inventory(V100)),
        "c": slurped(inventory({"vendor": "amd"})),
        "d": UNREACHABLE,
    }
    result = report(hosts)
    assert result["text"].splitlines()[:5] == [
        "IMAGE     a              b             c              d",
        "(driver)  535.154.05     470.82.01     -              -",
        "app       minor_version  incompatible  no NVIDIA GPU  not read",
        "gone      not read       not read      not read       not read",
        "d: It is unreachable: timed out",
    ]
    assert "5.0 GB #################### step 5: RUN pip install torch" in result["text"]
    assert "3.0 GB ############........ step 6" in result["text"]
    assert "No such tag." in result["text"]
    assert [each["kind"] for each in result["findings"]] == [
        "minor_version",
        "incompatible",
        "unread_image",
        "unread_host",
    ]


def test_a_large_fleet_wraps_and_shares_one_explanation():
    text = report({f"gpu{number:02}": slurped(inventory(T4)) for number in range(40)})["text"]
    assert max(map(len, text.splitlines())) <= 110
    assert text.count("gpu39") == 2
    assert text.count("error 222") == 1


@pytest.mark.parametrize(
    ("result", "problem"),
    [
        ({"msg": "File not found"}, "Run site.yml first"),
        (slurped([]), "damaged"),
        (slurped(inventory("x")), "damaged"),
        (slurped({"format": 2}), "Upgrade"),
    ],
)
def test_a_bad_inventory_is_one_hosts_problem(result, problem):
    assert problem in build_fleet({"a": result}, Supposition())["a"]["problem"]


def test_a_supposed_driver_goes_on_each_hosts_own_card():
    fleet = build_fleet({"a": slurped(inventory(V100))}, Supposition(driver="580"))
    assert [(card.ceiling, card.capability) for card in cards_of(fleet.values())] == [((13, 0), (7, 0))]


def test_a_driver_that_the_tables_lack_needs_its_ceiling():
    hosts = {"a": slurped(inventory(T4))}
    assert report(hosts, driver="565.57.01")["findings"][0]["kind"] == "native"
    assert report(hosts, driver="999.1")["findings"][0]["kind"] == "unknown"
    assert report(hosts, driver="999.1", ceiling=(15, 0))["findings"][0]["kind"] == "native"


def test_a_supposed_driver_needs_no_host():
    assert report({"a": UNREACHABLE}, driver="580")["findings"][0]["text"] == "app is native on driver 580"
    assert report({})["findings"][-1]["kind"] == "no_host"


def test_a_native_verdict_says_what_it_weighed_and_what_it_did_not():
    text = " ".join(report({}, driver="580")["text"].split())
    assert "PyTorch's CUDA 12.6 is within the ceiling" in text
    assert "only the driver was checked" in text


def test_the_document_has_each_answer_and_nothing_of_the_task():
    fleet = build_fleet({"a": slurped(inventory(T4)), "b": slurped(inventory(V100))}, Supposition())
    result = {**describe_layers(examine(IMAGE), []), "invocation": {"password": "opensesame"}}
    built = build_report([result, {"item": "gone", "msg": "No such tag."}], fleet)
    app, gone = json.loads(json.dumps(built["document"]))["images"]
    assert {host: each["verdict"] for host, each in app["verdicts"].items()} == {
        "a": "minor_version",
        "b": "incompatible",
    }
    assert (app["size"], app["problem"], gone["problem"]) == (result["size"], None, "No such tag.")
    assert "opensesame" not in json.dumps(built)
    assert "PyTorch 2.0 to 2.7 from https://download.pytorch.org/whl/cu118, or a base of CUDA 11.4" in " ".join(
        built["text"].split()
    )


def test_an_amd_host_is_asked_only_about_rocm_images():
    fleet = build_fleet({"a": slurped(inventory({"vendor": "amd", "target": "gfx90a"}))}, Supposition())
    rocm = examine_layers({f"{SITE}/torch/version.py": "__version__ = '2.5.1'\nhip = '6.2'"})
    assert [each["kind"] for each in build_report([describe_layers(rocm, [])], fleet)["findings"]] == ["unknown"]
    assert "no NVIDIA GPU" in build_report([describe_layers(examine(IMAGE), [])], fleet)["text"]


def test_a_result_carries_all_that_a_verdict_needs():
    before, after = IMAGE.contents(), contents_from_result(json.loads(json.dumps(describe_layers(examine(IMAGE), []))))
    for field in ("copies", "requirements", "compat", "compat_branches"):
        assert getattr(after, field) == getattr(before, field)
