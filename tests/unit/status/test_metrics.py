from ansible_collections.gpugate.host.plugins.module_utils._agent import main
from ansible_collections.gpugate.host.plugins.module_utils._base import paths
from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._cards.sample import Load, Process, write_sample
from ansible_collections.gpugate.host.plugins.module_utils._declare.stored import HostConfig
from ansible_collections.gpugate.host.plugins.module_utils._report import metrics as metrics_file
from ansible_collections.gpugate.host.plugins.module_utils._report.metrics import metrics
from support.load import card, job, record_use, sample
from support.status import NOW, gpu, grant, holder, inventory


def samples(host):
    lines = metrics(host.status(detect=True)).splitlines()
    pairs = [line.removeprefix("gpugate_").rsplit(" ", 1) for line in lines if not line.startswith("#")]
    assert len(dict(pairs)) == len(pairs), "one repeated series spoils the whole file"
    return {series: float(value) for series, value in pairs}


def test_cards_health_grants_use_and_refusals(host):
    host.detected = inventory(gpu(0), gpu(1, state="lost", memory_mib=None), problems=["Lost."])
    host.grant(grant("alpha", "0", "GPU-0", exclusive=True), grant("beta", "1", "GPU-1", until=NOW))
    host.holders += [holder("alpha", "second", "GPU-0"), holder("beta", "late", "GPU-1")]
    host.count("beta", refusals=4, admitted_devices=1)
    expected = {
        "check_timestamp_seconds": 1799053200,
        "inventory_timestamp_seconds": 1799053200 - 9000,
        "problems": 2,
        'card_state{card="0000:01:00.0",state="ok"}': 0,
        'card_state{card="0000:01:00.0",state="lost"}': 1,
        'card_memory_bytes{card="0000:00:00.0"}': 80 * 2**30,
        'card_memory_bytes{card="0000:01:00.0"}': None,
        'card_grants{card="0000:00:00.0"}': 1,
        'card_grants{card="0000:01:00.0"}': 0,
        'card_containers{card="0000:00:00.0"}': 2,
        'repo_containers{card="0000:01:00.0",repo="beta"}': 1,
        "ungranted_containers": 1,
        'grant_exclusive{repo="alpha",device="nvidia.com/gpu=0"}': 1,
        'grant_state{repo="beta",device="nvidia.com/gpu=1",state="expired"}': 1,
        'grant_end_timestamp_seconds{repo="beta",device="nvidia.com/gpu=1"}': 1799053200,
        'refusals_total{repo="alpha"}': 0,
        'refusals_total{repo="beta"}': 4,
        'admitted_devices_total{repo="beta"}': 1,
    }
    found = samples(host)
    assert {series: found.get(series) for series in expected} == expected


def test_what_is_unreadable_has_no_samples_rather_than_zeros(host):
    paths.LEDGER.write_text("{")
    host.holders = GpugateError("No bus.")
    host.count("beta")
    found = samples(host)
    assert [found[f'part_readable{{part="{part}"}}'] for part in ("cards", "grants", "holders")] == [1, 0, 0]
    assert [series for series in found if "grant" in series or "containers" in series or "beta" in series] == [
        'part_readable{part="grants"}'
    ]


def test_load_use_and_idle_reservations_and_none_of_now_from_an_old_sample(host):
    host.grant(grant("beta", "1", "GPU-1", exclusive=True))
    cards = card(0, Load(25, 1, processes=(Process(7),)), job("alpha", "alice")), card(1, Load())
    record_use(sample(*cards), hours=1, end=NOW)
    write_sample(sample(*cards))
    lasting = {
        'card_held_seconds_total{card="0000:00:00.0",repo="alpha"}': 3600,
        'card_busy_seconds_total{card="0000:00:00.0",repo=""}': 900,
    }
    of_now = {
        'card_load_ratio{card="0000:00:00.0"}': 0.25,
        'card_memory_used_bytes{card="0000:00:00.0"}': 2**20,
        'card_outside_processes{card="0000:00:00.0"}': 1,
        'reservation_idle_seconds{repo="beta",device="nvidia.com/gpu=1"}': 3541,
    }
    assert {**lasting, **of_now}.items() <= samples(host).items()
    assert 'card_load_ratio{card="0000:01:00.0"}' not in samples(host)
    write_sample(sample(*cards, age=600))
    assert samples(host).keys() & {*lasting, *of_now} == lasting.keys()


def test_labels_are_escaped(host):
    host.detected = inventory(gpu(0, name='a"} 1\nb\\', driver_version=None))
    assert r'name="a\"} 1 b\\",uuid="GPU-0",driver_version=""' in metrics(host.status(detect=True))


def test_the_file_is_readable_by_the_exporter_and_shows_health_now(host, tmp_path, monkeypatch):
    destination = tmp_path / "exporter" / "gpugate.prom"
    monkeypatch.setattr(metrics_file, "read_host_config", lambda: HostConfig(metrics_file=str(destination)))
    host.detected = inventory(gpu(0, state="lost"), gpu(1))
    assert main(["metrics"]) == 0
    assert 'gpugate_card_state{card="0000:00:00.0",state="lost"} 1\n' in destination.read_text()
    assert list(destination.parent.iterdir()) == [destination]
    assert destination.stat().st_mode & 0o777 == 0o644


def test_with_no_file_named_it_says_what_to_set(monkeypatch, caplog):
    monkeypatch.setattr(metrics_file, "read_host_config", HostConfig)
    assert main(["metrics"]) == 1
    assert "Set gpugate_metrics_file" in caplog.text
