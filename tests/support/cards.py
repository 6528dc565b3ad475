"""Catalogs and card maps for made-up machines."""

from datetime import datetime, timezone

from ansible_collections.gpugate.host.plugins.module_utils._cards.catalog import CardMap, Catalog, Device, Node

NOW = datetime(2027, 1, 1, tzinfo=timezone.utc)


def catalog(devices, shared=("/dev/nvidiactl", "/dev/nvidia-uvm")):
    """`devices` maps each name to its own nodes."""

    def nodes(paths):
        return tuple(Node(path, None, None) for path in paths)

    return Catalog(
        {name: Device(name, "spec.yaml", nodes(own), nodes(shared), ()) for name, own in devices.items()}, ()
    )


def card_map(devices, kernel=None, absent=()):
    present = {node for nodes in devices.values() for node in nodes} - set(absent)
    return CardMap(catalog(devices), kernel or {}, present)


def nvidia_names(by_index, minors):
    """Return what the toolkit and our own DRI spec would define for cards that are named by their UUIDs."""
    nodes = {card: [f"/dev/nvidia{minors[card]}", f"/dev/dri/renderD{128 + minors[card]}"] for card in by_index}
    return {
        **{f"nvidia.com/gpu={index}": nodes[card] for index, card in enumerate(by_index)},
        **{f"nvidia.com/gpu={card}": nodes[card] for card in by_index},
        **{f"rediacc.io/dri=renderD{128 + minors[card]}": nodes[card][1:] for card in by_index},
        **({"nvidia.com/gpu=all": [node for card in by_index for node in nodes[card]]} if by_index else {}),
    }
