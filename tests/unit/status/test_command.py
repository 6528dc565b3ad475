import json
import os
import sys

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._agent import main
from ansible_collections.gpugate.host.plugins.module_utils._base import paths
from ansible_collections.gpugate.host.plugins.module_utils._report import wording
from support.status import MARKUP, NOW, gpu, grant, holder, inventory


def test_the_listing(host, gpugate):
    host.grant(
        grant("alpha", "0", "GPU-0", exclusive=True),
        grant("beta", "1", "GPU-1", until=NOW.replace(year=2028)),
        grant("beta", "2", "GPU-2", state="missing", reason="it has gone."),
        grant("beta", "all", "GPU-0", "GPU-1", state="suspended", reason="it has moved."),
    )
    expected = """\
Platform:   native
Inventory:  recorded 2027-01-04T06:30:00Z (2 hours ago)

CARD          NAME         DRIVER     MEMORY     STATE
0000:00:00.0  NVIDIA A100  580.95.05  81920 MiB  ok
0000:01:00.0  NVIDIA A100  580.95.05  81920 MiB  ok

GRANTABLE NAME      CARD
nvidia.com/gpu=0    0000:00:00.0
nvidia.com/gpu=1    0000:01:00.0
nvidia.com/gpu=all  all 2

REPO   GRANT               CARD          EXCLUSIVE  UNTIL                 STATE
alpha  nvidia.com/gpu=0    0000:00:00.0  yes        -                     active
beta   nvidia.com/gpu=1    0000:01:00.0  no         2028-01-04T09:00:00Z  active
beta   nvidia.com/gpu=2    -             no         -                     missing
beta   nvidia.com/gpu=all  all 2         no         -                     suspended

REPO   CONTAINER  CARD
alpha  train      0000:00:00.0

Problems:
  - The grant of nvidia.com/gpu=2 to repo beta is missing: it has gone.
  - The grant of nvidia.com/gpu=all to repo beta is suspended: it has moved.
"""
    assert gpugate("list") == expected


def test_on_wsl_one_name_reaches_every_card(host, gpugate):
    host.record(inventory(*(gpu(number, device_nodes=["/dev/dxg"]) for number in (0, 1)), platform="wsl"))
    host.grant(grant("alpha", "all", "/dev/dxg"))
    host.holders = [holder("alpha", "train", "/dev/dxg")]
    lines = [" ".join(line.split()) for line in gpugate("list").splitlines()]
    assert {"Platform: wsl", "alpha nvidia.com/gpu=all all 2 no - active", "alpha train all 2"} <= set(lines)


def test_none_is_not_unknown(host, gpugate):
    host.record(inventory())
    paths.LEDGER.write_text("")
    assert {"GPUs: none", "Grants: unknown"} <= set(gpugate("list").splitlines())


def test_only_detect_asks_the_drivers(host, gpugate):
    host.detected = inventory(gpu(0, state="driver_broken"), gpu(1))
    assert "driver broken" not in gpugate("list")
    assert "driver broken" in gpugate("list", "--detect")


def test_other_peoples_text_cannot_steer_the_terminal(host, gpugate):
    host.record(inventory(gpu(0, name=MARKUP), problems=[MARKUP]))
    host.holders = [holder("alpha", MARKUP, "GPU-0")]
    output = gpugate("list")
    assert output.count(r"\x1b[2J\u202e end") == 3
    assert output.replace("\n", "").isprintable()


def test_json_is_the_inventory_as_recorded(host, gpugate):
    recorded = inventory(gpu(0, name=MARKUP))
    host.record(recorded)
    assert json.loads(gpugate("list", "-o", "JSON")) == recorded


def test_json_with_no_inventory_fails_and_prints_nothing(host, capfd, caplog):
    host.inventory_path.unlink()
    assert main(["gpugate", "list", "-o", "json"]) == 1
    assert capfd.readouterr().out == ""
    assert "Run site.yml to record it" in caplog.text


@pytest.mark.parametrize("arguments", ["grant alpha", "list -o xml", "list -o json --detect"])
def test_wrong_arguments_show_the_usage(host, capfd, arguments):
    with pytest.raises(SystemExit, match="2"):
        main(["gpugate", *arguments.split()])
    assert "usage: gpugate" in capfd.readouterr().err


def test_a_closed_pipe_and_a_narrow_locale_are_no_errors(host, monkeypatch):
    host.record(inventory(gpu(0, name="Radeon\N{TRADE MARK SIGN}")))
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w", encoding="ascii") as stream, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", stream)
        assert main(["gpugate", "list"]) == 0


@pytest.mark.parametrize(
    ("seconds", "words"),
    [(0, "just now"), (59, "59 seconds ago"), (60, "1 minute ago"), (172800, "2 days ago"), (-5, "in the future")],
)
def test_ages(seconds, words):
    assert wording.age(seconds).startswith(words)
