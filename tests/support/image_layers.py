"""Real layers, archives and OCI folders, made of composed files. The binaries have true headers and no code."""

import gzip
import io
import json
import struct
import subprocess
import tarfile
from typing import NamedTuple

from support.image_samples import MANIFEST, digest

SITE = "usr/local/lib/python3.11/site-packages"
FATBIN_MAGIC = bytes.fromhex("50ed55ba01001000")


class Link(NamedTuple):
    target: str
    kind: bytes = tarfile.LNKTYPE


def symlink(target):
    return Link(target, tarfile.SYMTYPE)


def tar(files, tar_format=tarfile.PAX_FORMAT):
    """`files` maps a path to its text or bytes, to a Link, or to None for a folder."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tar_format) as archive:
        for path, content in files.items():
            entry, data = tarfile.TarInfo(path), content.encode() if isinstance(content, str) else content
            if isinstance(content, Link):
                entry.type, entry.linkname, data = content.kind, content.target, b""
            elif content is None:
                entry.type, data = tarfile.DIRTYPE, b""
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return buffer.getvalue()


def gzipped(data):
    return gzip.compress(data, 1, mtime=0)


def zstd(data):
    return subprocess.run(["zstd", "-q"], input=data, capture_output=True, check=True).stdout


def fatbin(*targets, isa=(8, 0), payload=bytes(64)):
    """One container, with an entry for each target such as `sm_90a` or `compute_80`."""
    entries = b""
    for target in targets:
        kind, _, name = target.partition("_")
        header = bytearray(72)
        struct.pack_into("<HHIQ", header, 0, 1 if kind == "compute" else 2, 0x101, len(header), len(payload))
        struct.pack_into("<HHI", header, 24, isa[1], isa[0], int(name.rstrip("af")))
        struct.pack_into("<Q", header, 40, {"a": 0x100000, "f": 0x200000}.get(name[-1], 0) | 0x11)
        entries += header + payload
    return FATBIN_MAGIC + struct.pack("<Q", len(entries)) + entries


def elf(body=b"", needed=(), strings_last=False):
    """A library that is linked to `needed`, loaded at an address other than its offset."""
    strings = b"\0" + b"".join(name.encode() + b"\0" for name in needed)
    base, start, dynamic_size = 0x400000, 64 + 2 * 56, 16 * (len(needed) + 2)
    dynamic_at = start + len(body) + (0 if strings_last else len(strings))
    strings_at = dynamic_at + dynamic_size if strings_last else start
    entries = [*((1, strings.index(name.encode() + b"\0")) for name in needed), (5, base + strings_at), (0, 0)]
    dynamic = b"".join(struct.pack("<QQ", *entry) for entry in entries)
    content = body + dynamic + strings if strings_last else strings + body + dynamic
    header = struct.pack("<6s10xHHIQQQIHHH6x", b"\x7fELF\x02\x01", 3, 62, 1, 0, 64, 0, 0, 64, 56, 2)
    load = struct.pack("<IIQQQQQQ", 1, 4, 0, base, base, start + len(content), start + len(content), 4096)
    segment = struct.pack("<IIQQQQQQ", 2, 4, dynamic_at, base + dynamic_at, 0, dynamic_size, dynamic_size, 8)
    return header + load + segment + content


def torch(version="2.14.1+cu130", cuda="13.0", targets=(75, 80, 86, 90, 100, 120), site=SITE):
    flags = ";".join(f"-gencode;arch=compute_{each},code=sm_{each}" for each in targets)
    return {
        f"{site}/torch/version.py": f"__all__ = ['cuda', 'hip', 'rocm']\n__version__ = {version!r}\n"
        f"cuda: Optional[str] = {cuda!r}\nhip = None\n",
        f"{site}/torch/include/ATen/cuda/CUDAConfig.h": f'#define NVCC_FLAGS_EXTRA "{flags}"\n',
    }


def cuda_libraries(folder, cuda=12, cudnn=9, without=()):
    """Every library that a framework may load. A `{}` in `folder` stands for the library's name, as in wheels."""
    majors = {"cudart": cuda, "cublas": cuda, "nvrtc": cuda, "cupti": cuda, "cusparse": 12, "cudnn": cudnn}
    majors.update(cufft=cuda - 1, cusolver=cuda - 1)
    return {f"{folder.format(name)}/lib{name}.so.{each}": elf() for name, each in majors.items() if name not in without}


def wheels(cuda="12.9", cudnn="9.10", without=()):
    major = int(cuda[:2])
    records = (f"nvidia_cuda_runtime_cu{major}-{cuda}.79", f"nvidia_cudnn_cu{major}-{cudnn}.0.40")
    libraries = cuda_libraries(SITE + "/nvidia/{}/lib", major, int(cudnn[0]), without)
    compiler = {} if "ptxas" in without else {f"{SITE}/nvidia/cuda_nvcc/bin/ptxas": elf()}
    return {**libraries, **compiler, **{f"{SITE}/{record}.dist-info/METADATA": "1" for record in records}}


def blobs(layers, pack=gzipped, env=(), steps=None, architecture="amd64", **settings):
    """Return an image's manifest, config and stored layers. Each of `layers` is as `tar` takes it, or a tar."""
    plain = [layer if isinstance(layer, bytes) else tar(layer) for layer in layers]
    stored = [pack(layer) for layer in plain]
    config = {
        "os": "linux",
        "architecture": architecture,
        "config": {"Env": list(env), **settings},
        "history": [{"created_by": step} for step in steps or ["RUN ./build"] * len(layers)],
        "rootfs": {"type": "layers", "diff_ids": [digest(layer) for layer in plain]},
    }
    config = json.dumps(config).encode()
    manifest = {
        "schemaVersion": 2,
        "mediaType": MANIFEST,
        "config": {"mediaType": "application/vnd.oci.image.config.v1+json", **_descriptor(config)},
        "layers": [
            {"mediaType": "application/vnd.oci.image.layer.v1.tar+gzip", **_descriptor(each)} for each in stored
        ],
    }
    return json.dumps(manifest).encode(), config, *stored


def _descriptor(body):
    return {"digest": digest(body), "size": len(body)}


def blob_name(body):
    return f"blobs/{digest(body).replace(':', '/')}"


def layout(**images):
    """Return the files of an OCI layout that holds each result of `blobs` under its tag."""
    entries = [
        {"mediaType": MANIFEST, **_descriptor(image[0]), "annotations": {"org.opencontainers.image.ref.name": tag}}
        for tag, image in images.items()
    ]
    files = {blob_name(body): body for image in images.values() for body in image}
    return {**files, "index.json": json.dumps({"manifests": entries}).encode()}


def saved(**images):
    """Return what `docker save` writes from Docker 25 on."""
    listed = [
        {"Config": blob_name(config), "RepoTags": [f"app:{tag}"], "Layers": [blob_name(each) for each in layers]}
        for tag, (_manifest, config, *layers) in images.items()
    ]
    return tar({**layout(**images), "manifest.json": json.dumps(listed)})


def write_files(folder, files):
    for name, body in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(body)
