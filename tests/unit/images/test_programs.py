"""Each program is weighed alone, with the libraries that it would load. The files are shaped like real wheels'."""

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._images.layers import programs
from support.image_layers import SITE, cuda_libraries, elf, fatbin, symlink, torch, wheels
from support.image_reading import examine_layers, verdict_on
from support.image_samples import RTX_5090, gpu

A100 = gpu("A100", "580.105.08", "13.0", "NVIDIA", "8.0")
V100 = gpu("Tesla V100", "580.105.08", "13.0", "Tesla", "7.0")


def binary(*targets, needed=(), names=(), isa=(8, 7)):
    code = fatbin(*targets, isa=isa) if targets else b""
    return elf(code + b"".join(f"{name}\0".encode() for name in names), needed)


def base(cuda="12.9", without=()):
    return cuda_libraries(f"usr/local/cuda-{cuda}/lib64", int(cuda[:2]), without=without)


def ctranslate2(*names, targets=("sm_70", "sm_80", "sm_120", "compute_86"), package="ctranslate2"):
    names = [*(names or ["libcublas.so.12"]), "libcuda.so.1", "libnccl.so.2"]
    return {f"{SITE}/{package}.libs/lib{package}-8e20a9c9.so.4": binary(*targets, names=names)}


TORCH_12 = {**torch("2.8.0", "12.8", (70, 80, 120)), **wheels("12.8")}
TORCH_13 = {**torch(), **wheels("13.0")}
CPU_TORCH = {f"{SITE}/torch/version.py": "__version__ = '2.8.0+cpu'\ncuda = None"}
XGBOOST = {f"{SITE}/xgboost/lib/libxgboost.so": binary("sm_80", "compute_120", names=["libcuda.so.1"], isa=(8, 8))}
JAX = {
    f"{SITE}/jax_plugins/xla_cuda12/xla_cuda_plugin.so": binary("sm_70", "sm_80"),
    f"{SITE}/jax_cuda12_plugin/_linalg.so": binary("sm_90a"),
    f"{SITE}/jax_cuda12_plugin-0.10.2.dist-info/METADATA": "Requires-Dist: nvidia-cudnn-cu12<10.0,>=9.8; extra",
}
CUBLAS = {"app/k": binary("sm_80", needed=["libcublas.so.12"])}
LLAMA = {
    "opt/conda/lib/libggml-cuda.so": binary("compute_80", "sm_86", needed=["libcudart.so.12"], isa=(8, 8)),
    "opt/conda/lib/libcudart.so.12": symlink("../targets/x86_64-linux/lib/libcudart.so.12.9.79"),
    "opt/conda/targets/x86_64-linux/lib/libcudart.so.12.9.79": elf(),
}
BUILDS = {
    f"{SITE}/bitsandbytes/libbitsandbytes_cuda{cuda}8.so": binary("sm_80", needed=[f"libcublas.so.{cuda}"])
    for cuda in (11, 12)
}

CASES = {
    "a library that is loaded by name": (ctranslate2(), A100, "gpu_unused", "ctranslate2 cannot use the card"),
    "beside another major": ({**TORCH_13, **ctranslate2()}, A100, "gpu_unused", "without libcublas.so.12,"),
    "from the base": ({**base(), **TORCH_13, **ctranslate2()}, A100, "native", "CUDA 12.9"),
    "through the PyTorch that it imports": ({**TORCH_12, **ctranslate2()}, A100, "native", "libctranslate2"),
    "from a wheel that nothing points to": ({**wheels(), **ctranslate2()}, A100, "unknown", "LD_LIBRARY_PATH"),
    "if the job imports PyTorch first": ({**TORCH_12, **ctranslate2(package="x")}, A100, "unknown", "loads it first"),
    "by its own search path": (
        {**wheels(), **ctranslate2("libcublas.so.12", "$ORIGIN/../nvidia/cublas/lib")},
        A100,
        "native",
        "CUDA 12.9",
    ),
    "either of two majors": (
        {**base(), **ctranslate2("libcublas.so.11", "libcublas.so.12", "libcublas.so")},
        A100,
        "native",
        "CUDA 12.9",
    ),
    "a name with no version": (ctranslate2("libcudnn.so"), A100, "unknown", "may load libcudnn.so"),
    "a library under a private name": (
        {
            f"{SITE}/x/_C.so": binary("sm_80", needed=["libcudart-0a1b2c3d.so.12"], names=["libcudart.so.12"]),
            f"{SITE}/x.libs/libcudart-0a1b2c3d.so.12": elf(),
        },
        A100,
        "native",
        "x/_C.so",
    ),
    "a library's own library": (
        {**CUBLAS, "usr/lib/libcublas.so.12": elf(needed=["libcublasLt.so.12"])},
        A100,
        "gpu_unused",
        "libcublasLt.so.12",
    ),
    "a link to nothing": ({**CUBLAS, "usr/lib/libcublas.so.12": symlink("gone")}, A100, "gpu_unused", "libcublas"),
    "a folder that ld.so.conf names": (
        {**CUBLAS, "opt/1/libcublas.so.12": elf(), "opt/x": symlink("1"), "etc/ld.so.conf.d/x.conf": "/opt/x/"},
        A100,
        "native",
        "/app/k",
    ),
    "a library older than the card": ({**base("12.4"), **ctranslate2()}, RTX_5090, "ptx_only", "12.4 predates"),
    "PyTorch without NCCL": (
        {**TORCH_12, f"{SITE}/torch/lib/libtorch_cuda.so": binary("sm_80", needed=["libnccl.so.2"])},
        A100,
        "gpu_unused",
        "libnccl.so.2",
    ),
    "JAX whole": ({**JAX, **wheels()}, V100, "native", "JAX's CUDA 12.9"),
    **{
        f"JAX without {name}": ({**JAX, **wheels(without=[name])}, A100, "gpu_unused", f"without lib{name}.so")
        for name in ("cudnn", "cublas", "cufft", "cupti")
    },
    "JAX without a compiler": ({**JAX, **wheels(without=["ptxas"])}, A100, "unknown", "compile with ptxas"),
    "JAX on an older cuDNN": ({**JAX, **wheels(cudnn="9.1")}, A100, "gpu_unused", "cuDNN 9.8 or newer"),
    "a cuDNN that has dropped the card": ({**JAX, **wheels(cudnn="9.29")}, V100, "incompatible", "below sm_75"),
    "the same on a later card": ({**JAX, **wheels(cudnn="9.29")}, A100, "native", "JAX"),
    "the same where nothing loads it": ({**ctranslate2(), **base(), **wheels(cudnn="9.29")}, V100, "native", "9.29"),
    "a cuDNN known by its kernels": (
        {**JAX, **base(), "usr/local/cuda-12.9/lib64/libcudnn_ops.so.9": binary("sm_75", "sm_80")},
        V100,
        "incompatible",
        "libcudnn_ops.so.9 has no kernels",
    ),
    "a package alone": (XGBOOST, A100, "native", "libxgboost.so's CUDA 12.9"),
    "beside a CPU build": ({**CPU_TORCH, **XGBOOST}, A100, "native", "libxgboost.so's CUDA 12.9"),
    "beside a framework that runs": ({**TORCH_12, **XGBOOST}, V100, "incompatible", "libxgboost.so has no kernels"),
    "a package's lesser library": (
        {f"{SITE}/x/a.so": elf(fatbin("sm_80", "compute_80") * 9), f"{SITE}/x/b.so": binary("sm_90a")},
        A100,
        "native",
        "b.so has no kernels",
    ),
    "an extension with a build for this CUDA": ({**TORCH_12, **BUILDS}, V100, "native", "Whatever calls it fails"),
    "an extension with none": ({**TORCH_13, **BUILDS}, A100, "gpu_unused", "bitsandbytes cannot use the card"),
    "a build for each CUDA, in the system's folders": (
        {
            f"usr/lib/ollama/cuda_v{cuda}/{name}": content
            for cuda, target in ((12, "sm_70"), (13, "sm_80"))
            for name, content in (
                ("libggml-cuda.so", binary(target, needed=[f"libcudart.so.{cuda}"])),
                (f"libcudart.so.{cuda}.0.96", elf()),
            )
        },
        V100,
        "native",
        "cuda_v12/libggml-cuda.so",
    ),
    "no kernels, and no library": (
        {**TORCH_13, "app/k": binary(needed=["libcublas.so.12"])},
        A100,
        "gpu_unused",
        "/app/k",
    ),
    "a plugin of MPI": (
        {**TORCH_13, "opt/x/lib/ucx/libuct.so": binary(needed=["libcudart.so.12"])},
        A100,
        "native",
        "",
    ),
    "only the driver": ({"app/k": binary(names=["libcuda.so.1"])}, A100, "unknown", "/app/k may use the card"),
    "only the driver, beside a CPU build": (
        {**CPU_TORCH, f"{SITE}/av.libs/libavcodec.so": binary(names=["libcuda.so.1"])},
        A100,
        "gpu_unused",
        "CPU alone",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_verdicts(name):
    files, card, verdict, because = CASES[name]
    answer = verdict_on(examine_layers(files), card)
    assert answer["verdict"] == verdict, answer["reasons"]
    assert because in " ".join(answer["reasons"])


def test_the_cure_for_a_library_that_lies_astray_works():
    examined = examine_layers({**wheels(), **ctranslate2()}, env=[f"LD_LIBRARY_PATH=/{SITE}/nvidia/cublas/lib"])
    assert verdict_on(examined, A100)["verdict"] == "native"


def test_programs_that_were_not_weighed_make_the_verdict_unknown(monkeypatch):
    monkeypatch.setattr(programs, "_MAX_BINARIES", 1)
    examined = examine_layers({"app/a": binary("sm_80", "compute_80"), "app/b": binary("sm_90a")})
    assert verdict_on(examined, A100)["verdict"] == "unknown"


@pytest.mark.parametrize(
    ("files", "card", "at_all", "natively"),
    [
        (LLAMA, A100, "575.51.03", None),
        (LLAMA, {**A100, "compute_capability": "8.6"}, "525.60.13", "575.51.03"),
        (LLAMA, V100, None, None),
        (TORCH_12, RTX_5090, "570.26", "570.26"),
        ({**TORCH_13, **XGBOOST}, A100, "580.65.06", "580.65.06"),
        (ctranslate2(), A100, None, None),
    ],
)
def test_the_lowest_driver_is_one_on_which_the_image_runs(files, card, at_all, natively):
    answer = verdict_on(examine_layers(files), card)
    assert (answer["lowest_driver"], answer["lowest_native_driver"]) == (at_all, natively)
