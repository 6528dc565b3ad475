import base64
import json

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._cuda.what_if import Supposition
from ansible_collections.gpugate.host.plugins.module_utils._images.fleet import build_fleet, cards_of
from ansible_collections.gpugate.host.plugins.module_utils._images.layers_info import describe_layers
from ansible_collections.gpugate.host.plugins.module_utils._images.registry.image import build_image
from ansible_collections.gpugate.host.plugins.module_utils._images.report import build_report
from ansible_collections.gpugate.host.plugins.module_utils._images.results import contents_from_result
from support.image_samples import T4, THREE_COPIES, V100, documents, inventory

IMAGE = build_image("app", "digest", *map(json.loads, documents(*THREE_COPIES)))
UNREACHABLE = {"unreachable": True, "msg": "timed out"}


def slurped(document):
    return {"content": base64.b64encode(json.dumps(document).encode())}


def report(hosts, **supposed):
    fleet = build_fleet(hosts, Supposition(**supposed))
    results = [describe_layers(IMAGE, cards_of(fleet.values())), {"item": "gone", "msg": "No such tag."}]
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
    assert report(hosts, driver="565.57.01")["findings"][0]["kind"] == "unknown"
    assert report(hosts, driver="565.57.01", ceiling=(12, 7))["findings"][0]["kind"] == "native"


def test_a_supposed_driver_needs_no_host():
    assert report({"a": UNREACHABLE}, driver="580")["findings"][0]["text"] == "app is native on driver 580"
    assert report({})["findings"][-1]["kind"] == "no_host"


def test_a_result_carries_all_that_a_verdict_needs():
    before, after = IMAGE.contents(), contents_from_result(json.loads(json.dumps(describe_layers(IMAGE, []))))
    for field in ("copies", "requirements", "compat", "compat_branches"):
        assert getattr(after, field) == getattr(before, field)
