"""The report of `images.yml`: a table of verdicts, then a section for each image."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .._common.masking import excerpt
from .._common.text import human_size, size_bar, table
from .compat_info import describe_compatibility
from .fleet import cards_of
from .results import contents_from_result

_WIDTH = 110
_CHARTED_LAYERS = 6

Result = Mapping[str, Any]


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
    sections = [_verdict_table(rows, fleet), *(_image_section(row) for row in rows)]
    return {
        "text": "\n\n".join("\n".join(section) for section in sections) + "\n",
        "findings": [{"kind": kind, "text": text} for kind, text in _findings(rows, fleet)],
    }


def _findings(rows: Sequence[_Row], fleet: Mapping[str, Result]) -> Iterator[tuple[str, str]]:
    for row in rows:
        if not row.readable:
            yield "unread_image", f"{row.name} was not read"
        for host, answer in row.answers.items():
            yield answer["verdict"], f"{row.name} is {answer['verdict']} on {host}"
    for host, entry in fleet.items():
        if entry["problem"]:
            yield "unread_host", f"the inventory of {host} was not read"
    if not any(entry["gpus"] for entry in fleet.values()):
        yield "no_host", "there is no NVIDIA card to judge for"


def _judge(result: Result, fleet: Mapping[str, Result]) -> _Row:
    name = excerpt(str(result.get("item") or result.get("image")), 200)
    if "layers" not in result:
        return _Row(name, result, {})
    contents = contents_from_result(result)
    cards = {host: cards_of([entry]) for host, entry in fleet.items()}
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


def _image_section(row: _Row) -> Iterator[str]:
    result = row.result
    if not row.readable:
        yield row.name
        yield from _wrapped(excerpt(str(result.get("msg", "It was not read.")), 600))
        return
    yield f"{row.name}: {human_size(result['size'])} compressed, {len(result['layers'])} layers, {result['platform']}"
    yield from _verdicts(row)
    yield from _chart(result["layers"])
    yield from _copies(result["cuda_copies"])
    yield from _advice(result["advice"])
    for note in result["notes"]:
        yield from _wrapped(f"Note: {note}")


def _verdicts(row: _Row) -> Iterator[str]:
    """Explain every verdict but a plain `native`, once for all the hosts that share the explanation."""
    hosts: dict[tuple[str, ...], list[str]] = {}
    for host, answer in row.answers.items():
        if answer["verdict"] != "native" or answer["requirement_satisfied"] is False:
            hosts.setdefault((answer["verdict"], *answer["reasons"], *_lowest_drivers(answer)), []).append(host)
    for (verdict, *reasons), names in hosts.items():
        yield from _wrapped(f"{verdict} on {', '.join(names)}")
        for reason in reasons:
            yield from _wrapped(f"- {reason}", indent=4)


def _lowest_drivers(answer: Result) -> Iterator[str]:
    if answer["lowest_driver"]:
        native = answer["lowest_native_driver"] or "not known"
        yield f"Lowest driver to run it at all: {answer['lowest_driver']}; natively: {native}."


def _chart(layers: Sequence[Result]) -> Iterator[str]:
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
            copy["certainty"] + (", later removed" if copy["removed"] else ""),
            copy["evidence"],
        ]
        for copy in copies
    ]
    yield from (f"    {line}" for line in table(lines))


def _advice(advice: Sequence[Result]) -> Iterator[str]:
    if advice:
        yield "  Ways to slim it (upper bounds, which overlap)"
    for rank, each in enumerate(advice, 1):
        saving = "Size not known" if each["saves_at_most"] is None else f"Up to {human_size(each['saves_at_most'])}"
        steps = f" (step {', '.join(map(str, each['steps'][:8]))})" if each["steps"] else ""
        yield from _wrapped(f"{rank}. {saving}{steps}. {each['text']}", indent=4, hang=3)
