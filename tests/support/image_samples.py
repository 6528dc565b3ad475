"""Composed images and cards. Sizes are of the order seen in real images, but none of these was captured."""

import hashlib
import json

from support import status

GB = 10**9
MANIFEST = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"


def gpu(name, driver, ceiling, brand, capability):
    return {
        "vendor": "nvidia",
        "state": "ok",
        "name": name,
        "driver_version": driver,
        "cuda_version": ceiling,
        "brand": brand,
        "compute_capability": capability,
    }


T4 = gpu("Tesla T4", "535.154.05", "12.2", "NVIDIA", "7.5")
RTX_3090 = gpu("NVIDIA GeForce RTX 3090", "535.154.05", "12.2", "GeForce", "8.6")
V100 = gpu("Tesla V100", "470.82.01", "11.4", "Tesla", "7.0")
RTX_5090 = gpu("NVIDIA GeForce RTX 5090", "580.95.05", "13.0", "GeForce", "12.0")


def inventory(*gpus, platform="native"):
    return status.inventory(*gpus, platform=platform, cdi_devices=[])


def run(command):
    return f"RUN /bin/sh -c {command} # buildkit"


def base_env(cuda, *branches):
    """The variables of an nvidia/cuda base that admits data-centre cards on older driver branches."""
    older = (f" brand={brand},driver>={each},driver<{each + 1}" for each in branches for brand in ("tesla", "nvidia"))
    return [f"CUDA_VERSION={cuda}.0", f"NVIDIA_REQUIRE_CUDA=cuda>={cuda}{''.join(older)}"]


def digest(body):
    return f"sha256:{hashlib.sha256(body).hexdigest()}"


def config(env, steps, architecture="amd64"):
    """`steps` are (created_by, size) pairs, with None as the size of a step that makes no layer."""
    history = [{"created_by": text, **({"empty_layer": True} if size is None else {})} for text, size in steps]
    return {"os": "linux", "architecture": architecture, "config": {"Env": env}, "history": history}


def manifest(config_body, sizes):
    return {
        "schemaVersion": 2,
        "mediaType": MANIFEST,
        "config": {
            "mediaType": "application/vnd.oci.image.config.v1+json",
            "digest": digest(config_body),
            "size": len(config_body),
        },
        "layers": [
            {"mediaType": "application/vnd.oci.image.layer.v1.tar+gzip", "digest": digest(b"%d" % place), "size": size}
            for place, size in enumerate(sizes)
        ],
    }


def documents(env, steps, architecture="amd64"):
    """Return an image's manifest and config as bytes."""
    body = json.dumps(config(env, steps, architecture)).encode()
    return json.dumps(manifest(body, [size for _, size in steps if size is not None])).encode(), body


def index(**manifests):
    """Return an index of the manifests, each under its architecture."""
    entries = [
        {
            "mediaType": MANIFEST,
            "digest": digest(body),
            "size": len(body),
            "platform": {"os": "unknown" if name == "unknown" else "linux", "architecture": name},
        }
        for name, body in manifests.items()
    ]
    return json.dumps({"schemaVersion": 2, "mediaType": INDEX, "manifests": entries}).encode()


# Three copies of CUDA: the base's 11.8, PyTorch's 12.6 and PaddlePaddle's 11.8.
THREE_COPIES = (
    [*base_env("11.8", 470), "NV_CUDNN_VERSION=8.9.6.50"],
    [
        ("ADD rootfs.tar /", 30_000_000),
        ("ENV CUDA_VERSION=11.8.0", None),
        (run("apt-get install -y cuda-libraries-11-8=11.8.0-1 cuda-compat-11-8"), 1_400_000_000),
        (run("apt-get install -y cuda-minimal-build-11-8 libcublas-dev-11-8"), 2_400_000_000),
        (run("apt-get install -y libcudnn8=8.9.6.50-1+cuda11.8"), 700_000_000),
        (run("pip install torch==2.7.1 --index-url https://download.pytorch.org/whl/cu126"), 5 * GB),
        (
            run(
                "pip install --no-cache-dir paddlepaddle-gpu==3.0.0 "
                "-i https://www.paddlepaddle.org.cn/packages/stable/cu118/"
            ),
            3 * GB,
        ),
    ],
)
