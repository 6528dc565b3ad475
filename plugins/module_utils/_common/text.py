"""Sizes, bars and tables in plain ASCII, which every terminal and CI log shows alike."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

_BAR_WIDTH = 20
_GAP = "  "


def human_size(size: int) -> str:
    """Use powers of ten, as Docker does."""
    if size >= 999_500_000:
        return f"{size / 1e9:.1f} GB"
    if size >= 999_500:
        return f"{size / 1e6:.0f} MB"
    return f"{size / 1e3:.0f} kB" if size >= 1000 else f"{size} B"


def size_text(size: int) -> str:
    """Use powers of 1024, as `limits` does."""
    power = min(4, max(1, (size.bit_length() - 1) // 10))
    return f"{round(size / 1024**power, 2):g}{'KMGT'[power - 1]}"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def size_bar(size: int, largest: int) -> str:
    return ("#" * round(_BAR_WIDTH * size / max(largest, 1))).ljust(_BAR_WIDTH, ".")


def table(rows: Sequence[Sequence[str]], width: int = 1000) -> Iterator[str]:
    """Align columns. Those that do not fit in `width` continue below, with the first column repeated."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    blocks: list[list[int]] = []
    for column in range(1, len(widths)):
        if not blocks or sum(widths[each] + len(_GAP) for each in blocks[-1]) + widths[column] > width:
            blocks.append([0])
        blocks[-1].append(column)
    for block in blocks:
        if block is not blocks[0]:
            yield ""
        for row in rows:
            yield _GAP.join(row[column].ljust(widths[column]) for column in block).rstrip()
