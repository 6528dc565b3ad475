"""Asking about composed images as the modules do."""

import json

from ansible_collections.gpugate.host.plugins.module_utils._images.answers import (
    contents_from_result,
    describe_compatibility,
    describe_layers,
)
from ansible_collections.gpugate.host.plugins.module_utils._images.cuda.cards import recorded_cards
from ansible_collections.gpugate.host.plugins.module_utils._images.examine import (
    SOURCE_ARGUMENTS,
    examine,
    examine_named_image,
)
from ansible_collections.gpugate.host.plugins.module_utils._images.image import build_image
from ansible_collections.gpugate.host.plugins.module_utils._images.layers.scan import Cache, Reader
from support.image_layers import blobs


def examine_named(image, check_mode=False, cards=(), **options):
    defaults = {name: terms.get("default") for name, terms in SOURCE_ARGUMENTS.items()}
    params = {**defaults, "cache_dir": "", "read_layers": True, "image": image, **options}
    return examine_named_image(params, cards, check_mode)


def examine_layers(*layers, **options):
    manifest, config, *stored = blobs(layers, **{"pack": bytes, **options})
    reader = Reader(Cache(None))
    scans = [reader.scan([each], len(each)) for each in stored]
    return examine(build_image("app", "digest", json.loads(manifest), json.loads(config)), scans, reader)


def verdict_on(examined, *gpus, machine="x86_64"):
    """Return cuda_compat_info's answer, having checked that the playbook's way to it gives the same."""
    cards = recorded_cards(gpus, "native", machine)
    answer = describe_compatibility(examined.contents, cards, None)
    returned = json.loads(json.dumps(describe_layers(examined, cards)))
    assert describe_compatibility(contents_from_result(returned), cards, None) == answer
    return answer
