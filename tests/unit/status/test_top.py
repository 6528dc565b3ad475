import json
import sys
from dataclasses import replace

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._agent import main
from ansible_collections.gpugate.host.plugins.module_utils._base import paths
from ansible_collections.gpugate.host.plugins.module_utils._cards.sample import Load, Process, write_sample
from ansible_collections.gpugate.host.plugins.module_utils._report import top
from support.load import IDLE, card, job, sample
from support.status import MARKUP, grant

TRAINING = Process(41, 61000, False, "python", "alpha", "train", "id-train", "alice")
OUTSIDER = Process(99, 900, False, "ollama", account="carol")


def test_cards_and_processes(host, gpugate):
    write_sample(
        sample(
            card(0, Load(93, 62000, 61, 310, (TRAINING,)), job("alpha", "alice"), job("alpha", "bob", "notebook")),
            card(1, Load(1, 900, 30, 60, (OUTSIDER,))),
            card(2, Load(), job("beta", None, "mig"), device=None),
        )
    )
    expected = """\
CARD          NAME  LOAD            MEMORY         TEMP  POWER  HEALTH  RESERVED FOR
gpu=0         A100  ########## 93%  60.5 / 80 GiB  61 C  310 W  ok      alpha
gpu=1         A100  #......... 1%   0.9 / 80 GiB   30 C  60 W   ok      -
0000:02:00.0  A100  unknown         unknown        -     -      ok      -

CARD          REPO                CONTAINER  ACCOUNT  PID  PROCESS  MEMORY
gpu=0         alpha               train      alice    41   python   61000 MiB
gpu=0         alpha               notebook   bob      -    (none)   -
gpu=1         (outside the gate)  -          carol    99   ollama   900 MiB
0000:02:00.0  beta                mig        unknown  -    unknown  -
"""
    assert gpugate("top", "--once").partition("\n\n")[2] == expected


def test_json_has_a_format_and_null_for_what_is_unknown(host, gpugate):
    host.grant(grant("beta", "0", "GPU-0 MIG-a", exclusive=True))
    write_sample(sample(card(0, Load())))
    document = json.loads(gpugate("top", "-o", "json"))
    (shown,) = document["cards"]
    assert (document["format"], shown["load"]["percent"], shown["reservations"][0]["repo"]) == (1, None, "beta")


def test_a_process_name_cannot_steer_the_terminal(host, gpugate):
    write_sample(sample(card(0, Load(processes=(replace(TRAINING, name=MARKUP, account=MARKUP),)))))
    assert gpugate("top").replace("\n", "").isprintable()


def test_a_damaged_store_hides_only_the_reservations(host, gpugate):
    paths.LEDGER.write_text("{")
    write_sample(sample(card(0)))
    assert "ok      unknown\n\nProblems:" in gpugate("top")


@pytest.mark.parametrize("age", [None, 600])
def test_an_old_sample_is_not_shown_as_now(host, caplog, age):
    if age:
        write_sample(sample(card(0), age=age))
    assert main(["gpugate", "top"]) == 1
    assert "journalctl -u gpugate-warden" in caplog.text


def test_on_a_terminal_it_redraws_within_the_window_until_interrupted(host, gpugate, monkeypatch):
    def interrupt(_seconds):
        raise KeyboardInterrupt

    write_sample(sample(*(card(number, IDLE) for number in range(8))))
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "40")
    monkeypatch.setenv("LINES", "6")
    monkeypatch.setattr(top.time, "sleep", interrupt)
    lines = gpugate("top").removeprefix("\x1b[H").split("\x1b[K\n")
    assert (len(lines), max(map(len, lines)), lines[-2][:12]) == (6, 39, "... and more")


def test_each_mig_instance_has_a_row(host, gpugate):
    def instance(index, load, *jobs):
        names = {"known_as": (f"GPU-0 MIG-{index}",), "device": f"nvidia.com/gpu=0:{index}", "name": "A100 3g.40gb"}
        return card(0, load, *jobs, memory_mib=40960, **names)

    host.grant(grant("alpha", "0:1", "GPU-0 MIG-1", exclusive=True))
    instances = instance(0, Load(None, 0)), instance(1, Load(None, 2048, processes=(TRAINING,)), job("alpha", "alice"))
    write_sample(sample(card(1), card(0, Load(), device=None, instances=instances)))
    expected = """\
CARD     NAME          LOAD           MEMORY        TEMP  POWER  HEALTH  RESERVED FOR
gpu=0:0  A100 3g.40gb  unknown        0.0 / 40 GiB  -     -      ok      -
gpu=0:1  A100 3g.40gb  unknown        2.0 / 40 GiB  -     -      ok      alpha
gpu=1    A100          .......... 0%  0.0 / 80 GiB  30 C  60 W   ok      -

CARD     REPO   CONTAINER  ACCOUNT  PID  PROCESS  MEMORY
gpu=0:1  alpha  train      alice    41   python   61000 MiB
"""
    assert gpugate("top", "--once").partition("\n\n")[2] == expected
