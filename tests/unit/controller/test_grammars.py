"""Each kind of value is written one way, wherever it stands, and is read as it was typed or refused with the cause."""

from argparse import ArgumentTypeError
from datetime import date, datetime, timedelta, timezone

import pytest
from ansible.parsing.dataloader import DataLoader
from ansible.parsing.vault import VaultLib, VaultSecret

from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._base.times import utc_now
from ansible_collections.gpugate.host.plugins.module_utils._base.wishes import TIME_LABEL, Wish, with_labels
from ansible_collections.gpugate.host.plugins.module_utils._declare.repos import read_pool, read_repos
from ansible_collections.gpugate.host.plugins.module_utils._declare.settings import read_variable
from ansible_collections.gpugate.host.plugins.module_utils._report.usage import _moment
from ansible_collections.gpugate.host.plugins.plugin_utils.as_typed import as_typed
from ansible_collections.gpugate.host.plugins.plugin_utils.validation import validate

NINE = datetime(2027, 1, 4, 9, tzinfo=timezone.utc)


def repo(**keys):
    return read_repos([{"name": "a", **keys}])[0]


def variable(name):
    return lambda typed: read_variable(name, typed)


LENGTHS = (
    lambda typed: read_pool({"devices": [], "max_time": typed}).max_seconds,
    variable("driver_wait"),
    lambda typed: with_labels(Wish("a.b/c"), {TIME_LABEL: typed}).seconds,
    lambda typed: round((utc_now() - _moment(typed)).total_seconds() / 15) * 15,
)
MOMENTS = (
    lambda typed: repo(grants=[{"device": "a.b/c=0", "until": typed}]).grants[0].until,
    lambda t: _moment(str(t)),
)
PORTS = (lambda typed: repo(ports=typed).ports, variable("host_ports"), variable("shared_ports"))
SIZES = (
    lambda typed: repo(limits={"memory": typed}).memory_bytes,
    variable("default_shm_size"),
    lambda typed: read_variable("default_ulimits", {"memlock": typed})["memlock"][0],
)
DEVICES = (
    lambda typed: tuple(grant.device for grant in repo(grants=typed).grants),
    lambda typed: read_pool({"devices": typed}).devices,
    variable("drain"),
)


def cases(places, outcome, *spellings):
    return [pytest.param(places, typed, outcome, id=str(typed)) for typed in spellings]


@pytest.mark.parametrize(
    ("places", "typed", "meant"),
    [
        *cases(LENGTHS, 86400, "24h", "1 Day", "24:00:00", "1-00:00:00"),
        *cases(LENGTHS, 5400, " 1H 30Min ", "1H30M", "1.5 hours", "90m", "1:30:00"),
        *cases(LENGTHS, 14 * 86400, "2w", "2 weeks"),
        *cases((*LENGTHS, variable("revoke_grace_seconds")), 90, "90s", "1m30s", "0:01:30"),
        *cases(MOMENTS, NINE, "2027-01-04T09:00:00Z", "2027-01-04t09:00z", " 2027-1-4  9:00 ", "2027/01/04 09:00"),
        *cases(MOMENTS, NINE, "2027-01-04 09:00:00.250", "2027-01-04 09:00 UTC", "2027-01-04 10:00 +01:00"),
        *cases(MOMENTS, NINE, "2027-01-04T04:00-0500", "2027-01-04T04:00-05:00", "2027-01-04 04:00 -05:00"),
        *cases(MOMENTS, NINE, "2027-01-04 04:00 UTC-05:00", "2027-01-04 14:30 UTC+5:30", "2027-01-04 11:00+02"),
        *cases(MOMENTS, NINE, "20270104T090000Z", "4 Jan 2027 09:00", "4-Jan-2027 9:00", "2027-01-04 14:30+0530"),
        *cases(MOMENTS, NINE, "January 4th, 2027 at 9 AM", "Mon, 04 Jan 2027 09:00:00 GMT", "2027-01-04 9:00am"),
        *cases(MOMENTS, NINE, datetime(2027, 1, 4, 9), NINE.astimezone(timezone(timedelta(hours=-8)))),
        *cases(MOMENTS, NINE.replace(hour=0), "2027-01-04", date(2027, 1, 4), 20270104, "Jan 4 2027"),
        *cases(PORTS, ((3128, 3128), (5000, 5001)), "5000 - 5001, 3128", "[3128,5000..5001]", [5001, "5000", 3128]),
        *cases(SIZES, 3 * 2**29, "1.5G", "1.5 GiB", "1536mb", 1610612736, "1_610_612_736"),
        *cases(DEVICES, ("a.b/gpu=0", "a.b/gpu=1"), "a.b/gpu=0, a.b/gpu=1", "['a.b/gpu=0', 'a.b/gpu=1']"),
        *cases(DEVICES, ("a.b/usb=1-2",), "a.b/usb=1-2"),
    ],
)
def test_a_spelling_means_the_same_in_every_place(places, typed, meant):
    assert [read(typed) for read in places] == [meant] * len(places)


@pytest.mark.parametrize(
    ("places", "typed", "cause"),
    [
        *cases(LENGTHS, "months or minutes", "1M", "6 M", "1y6M"),
        *cases(LENGTHS, "hours and minutes, or minutes and seconds", "1:30"),
        *cases(LENGTHS, "with a unit", "4", "-1h", "1 month", "1ms", "h", "24:60:00"),
        *cases(LENGTHS, "must be a length of time from", "9999999d"),
        *cases(MOMENTS, "two times of day", "2027-01-04 09:00-17:00", "2027-01-04 22:00-06:00", "4 Jan 2027 9am-5"),
        *cases(MOMENTS, "no time zone has", "2027-01-04T09:00-17:00", "2027-01-04 09:00:00-10:20"),
        *cases(MOMENTS, "falls on a Monday", "Fri 4 Jan 2027"),
        *cases(MOMENTS, "Write the year first", "2027-02-30", "2027-01-04 09:00 CET"),
        *cases(MOMENTS[:1], "Write the year first", "01/04/2027", "04.01.2027", "tomorrow", "7d", "", True, "27-01-04"),
        *cases(PORTS, "has a colon", "22:22", "8080:80/tcp", "127.0.0.1:80:80"),
        *cases(PORTS, "is not a port range", "8,080", "9-1", "0", "65536", "http"),
        *cases(SIZES, "is not a size", "1,5G", "lots", "99999999999T"),
        *cases(
            DEVICES, "looks like a range", "nvidia.com/gpu=0-3", "a.b/gpu=0..3", "a.b/gpu=0:0-0:3", "a.b/amd=gpu0-3"
        ),
        *cases(DEVICES, "what a member asks for", "nvidia.com/gpu=any", "nvidia.com/gpu=any:2"),
        *cases(DEVICES, "Write each name in full", "nvidia.com/gpu=0,1", "nvidia.com/gpu:0", "0"),
    ],
)
def test_a_doubtful_spelling_is_refused_in_every_place(places, typed, cause):
    for read in places:
        with pytest.raises((GpugateError, ArgumentTypeError), match=cause):
            read(typed)


def load(folder, text, is_in_vault=False):
    loader, file, secrets = DataLoader(), folder / "host.yml", [("default", VaultSecret(b"word"))]
    loader.set_vault_secrets(secrets)
    file.write_bytes(VaultLib(secrets).encrypt(text) if is_in_vault else text.encode())
    return loader.load_from_file(str(file)), as_typed(loader, {}).restore


@pytest.mark.parametrize(
    ("line", "name", "meant"),
    [
        ("gpugate_revoke_grace_seconds: 060", "revoke_grace_seconds", 60),
        ("gpugate_mtu: &mtu 01400 # A comment", "mtu", 1400),
        ("gpugate_driver_wait: 24:00:00", "driver_wait", 86400),
        ("gpugate_driver_version: 550.120", "driver_version", "550.120"),
        ("gpugate_default_ulimits: {nice: 10:20}", "default_ulimits", {"nice": (10, 20)}),
        ("gpugate_purge_repos: [007, 1_0]", "purge_repos", ("007", "1_0")),
    ],
)
@pytest.mark.parametrize(("start", "end"), [("", ""), ("\ufeff", "\r\n"), ("# \u00e9\r\n---\r\n", "\r\n")])
def test_a_number_that_yaml_rewrites_is_read_as_it_was_typed(tmp_path, start, end, line, name, meant):
    typed, restore = load(tmp_path, start + line + end)
    assert read_variable(name, restore(typed[f"gpugate_{name}"])) == meant


def test_so_is_one_in_a_vault_but_not_one_whose_file_has_changed(tmp_path):
    typed, restore = load(tmp_path, "port: 22:22", is_in_vault=True)
    assert restore(typed) == {"port": "22:22"}
    typed, restore = load(tmp_path, "port: 22:22")
    (tmp_path / "host.yml").write_text("port: 23:23")
    assert restore(typed) == {"port": 1342}


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("ports: 22:22", "'22:22' is not a port range: it has a colon"),
        ("ports: [80, 2222:22]", "'2222:22' is not a port range: it has a colon"),
        ("ports: 0100", "'0100' is not a port range"),
        ("read_only_paths: ~", 'write "~" in quotes'),
        ("Writable-Paths: ~", 'write "~" in quotes'),
        ("limits: {memory: 0x40}", "'0x40' is not a size"),
        ("limits: {cpus: 1:30}", "'1:30' is not a number of CPUs"),
        ("grants: [0:1]", "'0:1' is not a CDI device name"),
        ("grants: [{device: a.b/gpu=0,1}]", "'1' is taken for a key: a comma"),
        ("grants: [{device: a.b/gpu=0, until: 17:00}]", "'17:00' is not a date"),
        ("fork_of: no", "Put it in quotes"),
    ],
)
def test_a_refusal_quotes_what_was_typed(tmp_path, keys, words):
    typed, restore = load(tmp_path, f"gpugate_repos:\n  - name: a\n    {keys}\n")
    (mistake,) = validate(typed, restore, NINE)[1].mistakes
    assert words in mistake
