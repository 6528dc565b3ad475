"""A host with cards of every family, and requests in the shapes that stock tools send."""

UUIDS = [f"GPU-{digit * 8}" for digit in "0123"]


def nvidia(index):
    names = [f"nvidia.com/gpu={device}" for device in (index, UUIDS[index], "all")]
    return {
        "vendor": "nvidia",
        "uuid": UUIDS[index],
        "device_nodes": [f"/dev/nvidia{index}", f"/dev/dri/renderD{128 + index}"],
        "cdi_names": [*names, f"rediacc.io/dri=renderD{128 + index}"],
    }


def amd(index):
    return {
        "vendor": "amd",
        "device_nodes": [f"/dev/dri/card{index}", f"/dev/dri/renderD{140 + index}"],
        "cdi_names": [f"example.org/rocm=gpu{index}", "example.org/rocm=all", f"rediacc.io/dri=renderD{140 + index}"],
    }


DIVIDED = {
    **nvidia(3),
    "mig_instances": [{"index": 0, "uuid": "MIG-a"}, {"index": 1, "uuid": "MIG-b"}],
    "cdi_names": [f"nvidia.com/gpu={device}" for device in ("3:0", "3:1", "MIG-a", "MIG-b", "all")],
}
INTEL = {"vendor": "intel", "device_nodes": ["/dev/dri/renderD150"], "cdi_names": ["rediacc.io/dri=renderD150"]}
GPUS = [nvidia(0), nvidia(1), nvidia(2), DIVIDED, amd(0), amd(1), INTEL]
NAMES = sorted({name for gpu in GPUS for name in gpu["cdi_names"]})


def gpus(count=0, *ids, driver="", capabilities=("gpu",), **more):
    request = {"Driver": driver, "Count": count, "DeviceIDs": list(ids) or None, "Capabilities": [list(capabilities)]}
    return {"DeviceRequests": [{**request, "Options": {}, **more}]}


def nodes(*paths):
    return {"Devices": [{"PathOnHost": path, "PathInContainer": path, "CgroupPermissions": "rwm"} for path in paths]}
