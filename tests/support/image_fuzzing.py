"""Damaged binaries and layers, and what must hold of whatever is read from them."""

import json
import re

from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._images.layers.file_facts import read_facts
from support.image_layers import FATBIN_MAGIC, SITE, Link, elf, fatbin, symlink, tar, torch
from support.image_reading import examine_layers, verdict_on
from support.image_samples import T4

_SEEDS = [
    elf(fatbin("sm_75", "compute_75") + bytes(9) + fatbin("sm_90a", payload=b""), ["libcudart.so.12"]),
    elf(fatbin("sm_70", payload=fatbin("sm_80")) * 3, ["libcudnn.so.9", "libcublas.so.12"], strings_last=True),
]
_FRAGMENTS = [FATBIN_MAGIC, fatbin("compute_120f"), fatbin(), b"libcudart.so.", b"/../", b".wh."]
_NUMBERS = [0, 1, 2, 8, 63, 64, 65, 999, 1000, 2**31, 2**32 - 1, 2**63, 2**64 - 1]


def _mutate(data, generator, keep=0):
    data = bytearray(data)
    for _ in range(generator.randint(1, 4)):
        place, choice = generator.randint(min(keep, len(data)), len(data)), generator.random()
        if choice < 0.5:
            width = generator.choice((2, 4, 8))
            place = max(keep, place - place % width)
            data[place : place + width] = (generator.choice(_NUMBERS) % 256**width).to_bytes(width, "little")
        elif choice < 0.7:
            data[place : place + 1] = generator.randbytes(1)
        elif choice < 0.9:
            data[place:place] = generator.choice(_FRAGMENTS)
        else:
            del data[place:]
    return bytes(data)


def mutated_binary(generator):
    return _mutate(generator.choice(_SEEDS), generator, keep=6)


def check_binary(data, generator):
    """The facts are well formed, claim no more containers than there are, and do not depend on the reads' sizes."""
    facts = read_facts("lib.so", [data])
    # Past what is buffered to tell the kind of a file, so that the cuts fall inside the headers.
    padded, size = data[:64] + bytes(16_384) + data[64:], generator.randint(1, 200)
    cut = [padded[:16_384], *(padded[start : start + size] for start in range(16_384, len(padded), size))]
    assert read_facts("lib.so", cut) == read_facts("lib.so", [padded])
    groups = facts.get("groups", [])
    assert sum(count for _targets, count in groups) <= data.count(FATBIN_MAGIC)
    assert all(re.fullmatch(r"(sm|compute)_[0-9]{2,3}[af]?", each) for targets, _count in groups for each in targets)
    assert len(json.dumps(facts)) < 10_000
    return f"{len(groups)} sets of targets"


def mutated_layer(generator):
    texts = {path: _mutate(text.encode(), generator) for path, text in torch("2.3.0", "12.1").items()}
    library = f"{SITE}/torch/lib/libtorch_cuda.so"
    files = {**texts, generator.choice((library, "app/k")): mutated_binary(generator), "a" * 120: Link(library)}
    layer = tar({**files, "lib/libcudart.so.12": symlink("../app/k"), "lib/libcudart.so.12.1.1": "x"}).rstrip(
        b"\0"
    ) + bytes(1024)
    return _mutate(layer, generator) if generator.random() < 0.5 else layer


def check_layer(layer):
    try:
        answer = verdict_on(examine_layers(layer), T4)
    except GpugateError as error:
        assert str(error).isprintable()
        return "refused"
    assert all(reason.isprintable() for reason in answer["reasons"])
    return answer["verdict"]
