"""The report of `images.yml`: the hosts that it asks about, a table of verdicts, then a section for each image."""

from __future__ import annotations

import base64
import json
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .._base.text import counted, excerpt, human_size, size_bar, table
from .._base.versions import dotted
from .._cards.record import INVENTORY_FORMAT
from .answers import contents_from_result, describe_compatibility, suitable_result
from .cuda.cards import HostCard, Supposition, cards_of, recorded_cards
from .cuda.contents import PROGRAM, PYTORCH

_WIDTH = 110
_CHARTED_LAYERS = 6
_LISTED_COPIES = 12
_DOCUMENT_FORMAT = 1
_DETAILS = (
    *("digest", "platform", "size", "unpacked_size", "layers_read", "layers"),
    *("cuda_copies", "cuda_requirements", "gpu_code", "advice", "notes"),
)

Result = Mapping[str, Any]


def build_fleet(slurped: Mapping[str, Mapping[str, Any]], supposition: Supposition) -> dict[str, dict[str, Any]]:
    """Turn each host's result of `slurp` into `gpus`, `platform` and `machine`, as in an inventory, and a `problem`."""
    fleet = {}
    for host, result in slurped.items():
        cards, problem = _read_host(result)
        fleet[host] = _entry(Supposition(supposition.driver, supposition.ceiling).applied_to(cards), problem)
    has_nvidia = any(not card.target for card in cards_of(fleet.values()))
    if supposition.names_driver and (supposition.names_card or not has_nvidia):
        fleet[f"driver {supposition.driver}"] = _entry(supposition.applied_to([HostCard()]), None)
    return fleet


def _read_host(result: Mapping[str, Any]) -> tuple[list[HostCard], str | None]:
    if result.get("unreachable"):
        return [], f"It is unreachable: {excerpt(str(result.get('msg', '')), 200)}"
    if "content" not in result:
        return [], f"Its inventory was not read ({excerpt(str(result.get('msg', '')), 200)}). Run site.yml first."
    try:
        inventory = json.loads(base64.b64decode(result["content"]))
        if inventory["format"] > INVENTORY_FORMAT:
            return [], f"Its inventory has the newer format {inventory['format']}. Upgrade the gpugate.host collection."
        return recorded_cards(inventory["gpus"], inventory["platform"], inventory.get("machine") or ""), None
    except (AttributeError, KeyError, TypeError, ValueError):
        return [], "Its inventory is damaged. Run site.yml to record it again."


def _entry(cards: list[HostCard], problem: str | None) -> dict[str, Any]:
    gpus = [
        {
            "vendor": "amd" if card.target else "nvidia",
            "target": card.target,
            "name": card.name,
            "driver_version": card.driver,
            "cuda_version": dotted(card.ceiling),
            "brand": card.brand,
            "compute_capability": dotted(card.capability),
        }
        for card in cards
    ]
    return {
        "gpus": gpus,
        "platform": "wsl" if any(card.wsl for card in cards) else "native",
        "machine": next((card.architecture for card in cards), ""),
        "problem": problem,
    }


@dataclass(frozen=True)
class _Row:
    """One image. `answers` holds what `cuda_compat_info` would say on each host that has a card."""

    name: str
    result: Result
    answers: Mapping[str, Result]

    @property
    def readable(self) -> bool:
        return "layers" in self.result


def build_report(results: Sequence[Result], fleet: Mapping[str, Result]) -> dict[str, Any]:
    rows = [_judge(result, fleet) for result in results]
    suitable = suitable_result(cards_of(fleet.values()))
    sections = [_verdict_table(rows, fleet), *(_image_section(row, suitable) for row in rows)]
    return {
        "text": "\n\n".join("\n".join(section) for section in sections) + "\n",
        "findings": [{"kind": kind, "text": text} for kind, text in _findings(rows, fleet)],
        "document": {
            "format": _DOCUMENT_FORMAT,
            "hosts": dict(fleet),
            "suitable": suitable,
            "images": [_image_document(row) for row in rows],
        },
    }


def _image_document(row: _Row) -> dict[str, Any]:
    """A registered result also holds the task's arguments, which must not reach a file."""
    details = {key: row.result[key] for key in _DETAILS if key in row.result}
    return {"name": row.name, "problem": None if row.readable else _problem(row), "verdicts": row.answers, **details}


def _problem(row: _Row) -> str:
    return excerpt(str(row.result.get("msg", "It was not read.")), 600)


def _findings(rows: Sequence[_Row], fleet: Mapping[str, Result]) -> Iterator[tuple[str, str]]:
    for row in rows:
        if not row.readable:
            yield "unread_image", f"{row.name} was not read"
        for host, answer in row.answers.items():
            yield answer["verdict"], f"{row.name} is {answer['verdict']} on {host}"
    for host, entry in fleet.items():
        if entry["problem"]:
            yield "unread_host", f"the inventory of {host} was not read"
    if not any(row.answers for row in rows) and all(card.target for card in cards_of(fleet.values())):
        yield "no_host", "there is no NVIDIA card to judge for"


def _judge(result: Result, fleet: Mapping[str, Result]) -> _Row:
    name = excerpt(str(result.get("item") or result.get("image")), 200)
    if "layers" not in result:
        return _Row(name, result, {})
    contents = contents_from_result(result)
    # A CUDA image is not meant for a fleet's AMD hosts.
    cards = {
        host: [card for card in cards_of([entry]) if contents.rocm or not card.target] for host, entry in fleet.items()
    }
    return _Row(name, result, {host: describe_compatibility(contents, own, None) for host, own in cards.items() if own})


def _wrapped(text: str, indent: int = 2, hang: int = 2) -> list[str]:
    return textwrap.wrap(
        text,
        _WIDTH,
        initial_indent=" " * indent,
        subsequent_indent=" " * (indent + hang),
        break_long_words=False,
        break_on_hyphens=False,
    )


def _cell(row: _Row, host: str, entry: Result) -> str:
    if not row.readable or entry["problem"]:
        return "not read"
    if host not in row.answers:
        return "no NVIDIA GPU"
    answer = row.answers[host]
    return f"{answer['verdict']}{'*' if answer['requirement_satisfied'] is False else ''}"


def _verdict_table(rows: Sequence[_Row], fleet: Mapping[str, Result]) -> Iterator[str]:
    if not fleet:
        yield "No host to judge for. Add hosts to the group gpu_hosts, or set gpugate_images_driver."
        return
    drivers = [next((gpu["driver_version"] for gpu in entry["gpus"]), "") or "-" for entry in fleet.values()]
    cells = [[_cell(row, host, entry) for host, entry in fleet.items()] for row in rows]
    body = [[row.name, *line] for row, line in zip(rows, cells)]
    yield from table([["IMAGE", *fleet], ["(driver)", *drivers], *body], _WIDTH)
    if any(cell.endswith("*") for line in cells for cell in line):
        yield "* NVIDIA's own check (NVIDIA_REQUIRE_*) would refuse it."
    for host, entry in fleet.items():
        if entry["problem"]:
            yield from _wrapped(f"{host}: {entry['problem']}", indent=0)


def _image_section(row: _Row, suitable: Result) -> Iterator[str]:
    result = row.result
    if not row.readable:
        yield row.name
        yield from _wrapped(_problem(row))
        return
    unpacked = f", {human_size(result['unpacked_size'])} of files" if result["layers_read"] else ""
    stored = f"{human_size(result['size'])} as stored{unpacked}"
    yield f"{row.name}: {stored}, {counted(len(result['layers']), 'layer')}, {result['platform']}"
    yield from _verdicts(row)
    if any(answer["verdict"] != "native" for answer in row.answers.values()):
        yield from _suitable(suitable, result["cuda_copies"])
    yield from _chart(result["layers"])
    yield from _copies(result["cuda_copies"])
    yield from _advice(result["advice"], bool(result["layers_read"]))
    for note in result["notes"]:
        yield from _wrapped(f"Note: {note}")


def _verdicts(row: _Row) -> Iterator[str]:
    """Explain every verdict, once for all the hosts that share the explanation."""
    hosts: dict[tuple[str, ...], list[str]] = {}
    for host, answer in row.answers.items():
        hosts.setdefault((answer["verdict"], *answer["reasons"], *_lowest_drivers(answer)), []).append(host)
    for (verdict, *reasons), names in hosts.items():
        yield from _wrapped(f"{verdict} on {', '.join(names)}")
        for reason in reasons:
            yield from _wrapped(f"- {reason}", indent=4)


def _suitable(suitable: Result, copies: Sequence[Result]) -> Iterator[str]:
    ways = []
    in_use = [copy["framework"] for copy in copies if copy["framework"] or copy["source"] == PROGRAM]
    if suitable["pytorch_index"] and (PYTORCH in in_use or not in_use):
        ways.append(f"PyTorch {suitable['pytorch_releases']} from {suitable['pytorch_index']}")
    if suitable["base_cuda"]:
        ways.append(f"a base of CUDA {suitable['base_cuda']}")
    if ways:
        yield from _wrapped(f"What would suit every card: {', or '.join(ways)}.")


def _lowest_drivers(answer: Result) -> Iterator[str]:
    if answer["lowest_driver"]:
        native = answer["lowest_native_driver"] or "none known"
        yield f"Lowest driver to run it at all: {answer['lowest_driver']}; natively: {native}."


def _chart(layers: Sequence[Result]) -> Iterator[str]:
    layers = [{**layer, "size": layer["unpacked_size"] or layer["size"]} for layer in layers]
    largest = sorted(layers, key=lambda layer: -layer["size"])[:_CHARTED_LAYERS]
    if largest:
        yield "  Largest layers"
    for layer in largest:
        start = f"    {human_size(layer['size']):>8} {size_bar(layer['size'], largest[0]['size'])} "
        made_by = layer["digest"] if layer["step"] is None else f"step {layer['step']}: {_gist(layer['created_by'])}"
        yield start + excerpt(made_by, _WIDTH - len(start))


def _gist(created_by: str) -> str:
    """Drop the words that open most steps, so that the line has room for what was installed."""
    return re.sub(r"(?<= )(?:apt-get update &&|--no-install-recommends|--no-cache-dir|-y|python3? -m) ", "", created_by)


def _copies(copies: Sequence[Result]) -> Iterator[str]:
    if copies:
        yield "  Copies of CUDA and cuDNN"
    lines = [
        [
            f"{copy['library']} {copy['version'] or '?'}",
            f"{copy['framework']} ({copy['source']})" if copy["framework"] else copy["source"],
            copy["certainty"] + (", later removed" if copy["removed"] else ", unused" if copy["unused"] else ""),
            copy["evidence"],
        ]
        for copy in copies[-_LISTED_COPIES:]
    ]
    yield from (f"    {line}" for line in table(lines))


def _advice(advice: Sequence[Result], exact: bool) -> Iterator[str]:
    if advice:
        yield f"  Ways to slim it ({'sizes of the files, which add up' if exact else 'upper bounds, which overlap'})"
    for rank, each in enumerate(advice, 1):
        saving = "Size not known" if each["saves_at_most"] is None else f"Up to {human_size(each['saves_at_most'])}"
        saving = human_size(each["saves"]) if each["saves"] else saving
        steps = f" (step {', '.join(map(str, each['steps'][:8]))})" if each["steps"] else ""
        yield from _wrapped(f"{rank}. {saving}{steps}. {each['text']}", indent=4, hang=3)
        yield from (f"         {path}" for path in each["paths"])
