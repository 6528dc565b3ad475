"""Text that is fit to show: sizes and tables in plain ASCII, and other people's words with their secrets masked."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from .errors import GrammarError

BOOLEANS = {
    **dict.fromkeys(("true", "yes", "on", "y", "1"), True),
    **dict.fromkeys(("false", "no", "off", "n", "0"), False),
}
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


def read_size(text: str) -> int:
    """Return the bytes. As in Docker's options, every unit is a power of 1024."""
    found = re.fullmatch(r"([0-9][0-9_]{0,24}(?:\.[0-9]{1,9})?) *(?:([kmgtp])i?)?b?", text.strip().lower())
    size = found and float(found[1].replace("_", "")) * 1024 ** " kmgtp".index(found[2] or " ")
    if size is None or size > 2**62:
        raise GrammarError("is not a size. Write it like 64G, 1.5T or 512M.")
    return int(size)


def read_boolean(text: str) -> bool:
    if (answer := BOOLEANS.get(text.strip().lower())) is None:
        raise GrammarError("is neither true nor false.")
    return answer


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


MASK = "********"

_SECRET_WORD = (
    r"(?:pass(?:word|wd|phrase)?|pwd|secrets?|token|credentials?|auth|(?<![a-z])(?:key|pat|sig)|apikey|signature)"
)
_SECRET_NAME = re.compile(rf"{_SECRET_WORD}(?![a-z])", re.IGNORECASE)
_PUBLIC_NAME = re.compile(r"GPG_?KEY|PUBLIC|^PWD$|_(?:DIR|FILE|PATH|SOCK)$", re.IGNORECASE)
_VALUE = r"""(?:"[^"]*"?|'[^']*'?|[^\s"';&|]+)"""

# In each pattern, the first group stays and the rest of the match is the secret.
_SECRETS = tuple(
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----)(?:[^-]|-(?!----END))*",
        r"(://)[^\s/]+(?=@)",
        r"""((?:authorization|private-token|x-[a-z-]{0,20}(?:key|token)): *(?:(?:basic|bearer|token) +)?)[^\s"']+""",
        rf"""({_SECRET_WORD}(?![a-z])[\w.-]{{0,40}}(?:=|["'] ?: ?)){_VALUE}""",
        rf"((?<!\S)--?[\w-]{{0,20}}(?:password|passwd|token|secret|api-key) +)(?!-){_VALUE}",
        rf"(\b(?:password|_authToken|aws_secret_access_key) +)(?![-&|;]){_VALUE}",
        rf"(\bcurl\b[^;&|]{{0,300}}? (?:-[a-z]{{0,6}}u ?|--user[ =])){_VALUE}",
        rf"(\b(?:sshpass|login|useradd|usermod|mysql)\b[^;&|]{{0,300}}? -p ?){_VALUE}",
        r"(\b(?:echo|printf) )[^|;&]{1,300}?(?= ?\| ?(?:sudo )?(?:chpasswd|passwd|[^|;&]{0,200}--password-stdin))",
        rf"(\bchpasswd ?<<< ?){_VALUE}",
        r"(\b)(?:gh[pousr]_|github_pat_|glpat-|hf_(?=[a-z0-9]{30})|nvapi-|pypi-(?=Ag)|sk-|xox[abp]-)[\w-]{20,}",
        r"(\b)(?:AKIA|ASIA)[A-Z0-9]{16}\b",
        r"((?<![\w-]))eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*",
    )
)
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _PUBLIC_NAME.search(name)


def mask(text: str, known_secrets: Iterable[str] = ()) -> str:
    """Return `text` on one line, without control characters, `known_secrets` or anything shaped like a secret."""
    text = " ".join(text.split())
    for secret in known_secrets:
        text = text.replace(secret, MASK)
    for pattern in _SECRETS:
        text = pattern.sub(rf"\1{MASK}", text)
    return _UNPRINTABLE.sub("?", text)


def excerpt(text: str, length: int = 120, known_secrets: Iterable[str] = ()) -> str:
    shown = mask(text[: length * 10], known_secrets)
    return shown if len(shown) <= length else f"{shown[: length - 3]}..."
