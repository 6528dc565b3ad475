import pytest

from support.image_layers import SITE, Link, cuda_libraries, elf, fatbin, symlink, torch, wheels
from support.image_reading import examine_layers, verdict_on
from support.image_samples import RTX_3090, RTX_5090, T4, base_env, gpu

A100 = gpu("A100", "570.133.20", "12.8", "NVIDIA", "8.0")
H100 = gpu("H100", "550.144.03", "12.4", "NVIDIA", "9.0")
V100 = gpu("Tesla V100", "580.105.08", "13.0", "Tesla", "7.0")
MI210 = {"vendor": "amd", "name": "MI210", "target": "gfx90a"}

NEW_TORCH, OLD_TORCH = torch(), torch("2.3.0+cu121", "12.1", (50, 60, 70, 75, 80, 86, 90))
CPU_TORCH = {f"{SITE}/torch/version.py": "__version__ = '2.8.0+cpu'\ncuda = None"}
ROCM_TORCH = {f"{SITE}/torch/version.py": "__version__ = '2.8.0'\ncuda = None\nhip = '6.4'"}
JAX = {
    f"{SITE}/jax_plugins/xla_cuda12/xla_cuda_plugin.so": elf(fatbin("sm_70", "sm_80")),
    f"{SITE}/jaxlib/version.py": "1",
}
WHEELS = wheels()
CUDNN = {"usr/lib/x86_64-linux-gnu/libcudnn.so.9.1.0": elf()}
ONNX = {
    f"{SITE}/onnxruntime/capi/libonnxruntime_providers_cuda.so": elf(
        fatbin("sm_75", "sm_80"), ["libcudart.so.12", "libcudnn.so.9"]
    )
}
CPU_ONNX = {f"{SITE}/onnxruntime/capi/build_and_package_info.py": "package_name = 'onnxruntime'"}
COMPAT = {"usr/local/cuda-12.4/compat/libcuda.so.550.54.15": elf()}


def base(cuda):
    return {f"usr/local/cuda-{cuda}/targets/x86_64-linux/lib/libcudart.so.{cuda}.100": elf()}


def whole_base(cuda):
    toolkit = f"usr/local/cuda-{cuda}"
    return {**base(cuda), **cuda_libraries(f"{toolkit}/targets/x86_64-linux/lib"), f"{toolkit}/bin/ptxas": elf()}


def tensorflow(
    info="'cuda_version': '12.5.1', 'cudnn_version': '9', 'cuda_compute_capabilities': ['sm_70', 'compute_80']",
):
    return {f"{SITE}/tensorflow/python/platform/build_info.py": f"build_info = {{{info}}}"}


def program(*targets, path="app/k", isa=(8, 0), needed=("libcudart.so.12",)):
    return {path: elf(fatbin(*targets, isa=isa), needed)}


JAX_BEFORE_PLUGINS = {f"{SITE}/jaxlib/version.py": "1", **program("sm_80", path=f"{SITE}/jaxlib/cuda/_prng.so")}
CASES = {
    "nothing": ([{"bin/sh": elf()}], A100, "gpu_unused", "holds no CUDA"),
    "a bare base": ([base("12.4")], A100, "native", "base image's CUDA 12.4"),
    "a bare base on a later card": ([base("12.4")], RTX_5090, "ptx_only", "predates"),
    "conda's runtime": (
        [{"opt/c/lib/libcudart.so.11.0": elf(), "opt/c/conda-meta/cudatoolkit-11.3.1-h2_2.json": "{}"}],
        A100,
        "native",
        "conda's CUDA 11.3",
    ),
    "replaced": ([NEW_TORCH, {f"{SITE}/torch/.wh..wh..opq": "", **OLD_TORCH}], V100, "native", "CUDA 12.1"),
    "uninstalled": ([{**base("12.4"), **NEW_TORCH}, {f"{SITE}/.wh.torch": ""}], V100, "native", "CUDA 12.4"),
    "only in a cache": ([{**torch(site="root/.cache/uv/archive-v0/x"), **OLD_TORCH}], V100, "native", "CUDA 12.1"),
    "in Poetry's environment": (
        [torch(site="root/.cache/pypoetry/virtualenvs/a/lib/python3.11/site-packages")],
        V100,
        "incompatible",
        "whl/cu126",
    ),
    **{
        f"linked from a deleted cache by {link.__name__}": (
            [
                {**torch(site="uv-cache/x"), **{path: link(path.replace(SITE, "/uv-cache/x")) for path in NEW_TORCH}},
                {".wh.uv-cache": ""} if link is Link else {},
            ],
            V100,
            "incompatible",
            f"{SITE}/torch",
        )
        for link in (Link, symlink)
    },
    "the library outranks the header": (
        [{**OLD_TORCH, f"{SITE}/torch/lib/libtorch_cuda.so": elf(fatbin("sm_80") * 100 + fatbin("sm_70"))}],
        V100,
        "incompatible",
        "but for 1 of 101 fatbins",
    ),
    "some fatbins for each card": (
        [{**base("12.4"), "app/k": elf(fatbin("sm_70") * 10 + fatbin("sm_90a") * 90, ["libcudart.so.12"])}],
        V100,
        "native",
        "/app/k has machine code",
    ),
    "a CPU build beside JAX": ([{**CPU_TORCH, **JAX, **WHEELS}], V100, "native", "PyTorch is built for the CPU alone"),
    "a CPU build's extensions": (
        [{**CPU_TORCH, **program("sm_80", path=f"{SITE}/x/_C.so", needed=["libtorch_cuda.so"])}],
        A100,
        "gpu_unused",
        "CPU",
    ),
    "JAX with no plugin": (
        [{**base("12.4"), f"{SITE}/jaxlib/version.py": "1"}],
        A100,
        "gpu_unused",
        "JAX is built for",
    ),
    "JAX with no libraries": ([{**base("11.8"), **JAX}], A100, "gpu_unused", "libcudart.so.12 and libcudnn.so"),
    "JAX before plugins": (
        [{**whole_base("12.2"), **JAX_BEFORE_PLUGINS}],
        A100,
        "native",
        "JAX's CUDA 12.2",
    ),
    "TensorFlow with no libraries": (
        [tensorflow()],
        gpu("T4", "470.82.01", "11.4", "Tesla", "7.5"),
        "gpu_unused",
        "lacks",
    ),
    "TensorFlow on the base's": ([{**whole_base("12.2"), **tensorflow()}], A100, "native", "TensorFlow's CUDA 12.5"),
    "TensorFlow on newer wheels": ([{**WHEELS, **tensorflow()}], A100, "minor_version", "TensorFlow's CUDA 12.9"),
    "TensorFlow beside PyTorch": ([{**OLD_TORCH, **tensorflow()}], A100, "gpu_unused", "install its CPU build"),
    "TensorFlow for the CPU": ([tensorflow("'is_cuda_build': False")], A100, "gpu_unused", "CPU alone"),
    "TensorFlow for ROCm": ([tensorflow("'is_rocm_build': True")], MI210, "unknown", "which AMD cards"),
    "ONNX Runtime whole": ([{**base("12.4"), **CUDNN, **ONNX}], T4, "minor_version", "ONNX Runtime's CUDA 12.4"),
    "ONNX Runtime beside PyTorch": (
        [{**OLD_TORCH, **wheels(without=["cudnn"]), **ONNX}],
        T4,
        "gpu_unused",
        "with cuDNN",
    ),
    "CuPy on another CUDA": (
        [{**base("11.8"), f"{SITE}/cupy_cuda12x-13.6.0.dist-info/METADATA": "1"}],
        A100,
        "gpu_unused",
        "CuPy",
    ),
    "vLLM's main library": (
        [{**OLD_TORCH, **WHEELS, **program("sm_80", path=f"{SITE}/vllm/_C.abi3.so")}],
        V100,
        "incompatible",
        "vllm/_C",
    ),
    "an extension only warns": (
        [{**OLD_TORCH, **program("sm_80", path=f"{SITE}/flash.so", needed=["libc10.so"])}],
        V100,
        "native",
        "flash.so has no kernels",
    ),
    "a package is the framework": (
        [{**base("12.4"), **CPU_ONNX, **program("sm_80", path=f"{SITE}/ctranslate2.libs/libct.so")}],
        V100,
        "incompatible",
        "libct.so",
    ),
    "a compiler at run time": (
        [{**base("12.4"), **CPU_ONNX, f"{SITE}/pycuda-2025.1.dist-info/METADATA": "1"}],
        A100,
        "native",
        "12.4",
    ),
    "a program with no kernels": (
        [{**base("13.0"), **CPU_ONNX, "app/k": elf(b"", ["libcudart.so.13"])}],
        V100,
        "incompatible",
        "dropped",
    ),
    "own kernels of the generation": ([{**base("12.2"), **program("sm_80")}], RTX_3090, "native", "machine code"),
    "own kernels for a Jetson": (
        [{**base("12.2"), **program("sm_87")}],
        {**T4, "compute_capability": "8.9"},
        "incompatible",
        "sm_87",
    ),
    "own kernels of a family": (
        [{**base("13.0"), **program("compute_100f", needed=())}],
        RTX_5090,
        "incompatible",
        "compute_100f",
    ),
    "own PTX": ([{**base("12.4"), **program("sm_80", "compute_80")}], H100, "ptx_only", "only PTX"),
    "own PTX, too new": ([{**base("12.8"), **program("compute_80", isa=(8, 7))}], H100, "incompatible", "error 222"),
    "own kernels beside PyTorch": (
        [{**base("12.4"), **OLD_TORCH, **program("sm_90a")}],
        A100,
        "incompatible",
        "/app/k",
    ),
    "own kernels with no CUDA": ([program("sm_80")], A100, "gpu_unused", "without libcudart.so.12"),
    "own kernels of no known CUDA": ([program("sm_80", needed=())], A100, "unknown", "does not show"),
    "a build for each card": (
        [{**base("12.4"), **program("sm_80", path="app/k_sm80"), **program("sm_90a", path="app/k_sm90a")}],
        A100,
        "native",
        "k_sm80",
    ),
    "the base's samples": (
        [{**base("12.4"), **program("sm_90a", path="usr/local/cuda-12.4/extras/demo")}],
        A100,
        "native",
        "12.4",
    ),
    "ROCm by its tuning files": (
        [{**ROCM_TORCH, f"{SITE}/torch/lib/rocblas/library/TensileLibrary_lazy_gfx90a.dat": "1"}],
        MI210,
        "native",
        "gfx90a",
    ),
    "CUDA on an AMD card": ([OLD_TORCH], MI210, "gpu_unused", "ROCm build"),
    "nothing on an AMD card": ([{}], MI210, "unknown", "Only PyTorch"),
}


@pytest.mark.parametrize("name", CASES)
def test_verdicts(name):
    layers, card, verdict, because = CASES[name]
    answer = verdict_on(examine_layers(*layers), card)
    assert (answer["verdict"], answer["layers_read"]) == (verdict, True), answer["reasons"]
    assert because in " ".join([*answer["reasons"], answer["decided_by"] or ""])


@pytest.mark.parametrize(
    ("settings", "verdict"),
    [
        ({"env": ["PATH=/usr/local/bin:/opt/new/bin"]}, "native"),
        ({"env": ["PATH=/opt/new/bin:/usr/local/bin"]}, "incompatible"),
        ({"env": ["PATH=/usr/local/bin"], "Entrypoint": ["/opt/new/bin/python"]}, "incompatible"),
        ({}, "incompatible"),
    ],
)
def test_of_two_environments_the_one_that_runs_decides(settings, verdict):
    files = {**OLD_TORCH, **torch(site="opt/new/lib/python3.11/site-packages")}
    answer = verdict_on(examine_layers(files, **settings), V100)
    assert answer["verdict"] == verdict
    assert "CUDA 13.0 has dropped" in " ".join(answer["reasons"])


@pytest.mark.parametrize(
    ("path", "card", "error"),
    [
        ("/usr/local/cuda/compat", A100, "803"),
        ("/usr/local/cuda/compat", RTX_3090, "804"),
        ("/usr/local/cuda/compat", T4, None),
        ("/usr/local/cuda/compat/lib", A100, None),
        ("/opt/stubs", A100, "34"),
        ("/usr/local/cuda/lib64/stubs", A100, None),
    ],
)
def test_a_libcuda_of_the_images_own(path, card, error):
    files = {**OLD_TORCH, **COMPAT, "opt/stubs/libcuda.so.1": elf()}
    answer = verdict_on(examine_layers(files, env=[f"LD_LIBRARY_PATH=/lib:{path}"]), card)
    assert answer["verdict"] == ("incompatible" if error else "native")
    assert not error or f"(error {error})" in answer["reasons"][0]


def test_forward_compatibility_ends_when_a_layer_deletes_its_library():
    files, env = {**NEW_TORCH, "usr/local/cuda-13.0/compat/libcuda.so.580.65.06": elf()}, base_env("13.0", 535)
    assert verdict_on(examine_layers(files, env=env), T4)["verdict"] == "forward_compat"
    assert (
        verdict_on(examine_layers(files, {"usr/local/cuda-13.0/.wh.compat": ""}, env=env), T4)["verdict"]
        == "incompatible"
    )


def test_a_host_with_both_makers_cards_is_judged_on_those_that_the_image_is_for():
    assert verdict_on(examine_layers(OLD_TORCH), MI210, A100)["verdict"] == "native"
    assert verdict_on(examine_layers(ROCM_TORCH), MI210, A100)["cards"][0]["name"] == "MI210"


@pytest.mark.parametrize(
    ("cards", "index", "base_cuda"),
    [
        ([V100], "cu126", "12.9"),
        ([A100, RTX_5090], "cu128", "12.8"),
        ([T4, V100], "cu126", "12.2"),
        ([RTX_5090], "cu130", "13.0"),
        ([V100, RTX_5090], "cu128", "12.9"),
        ([{**V100, "compute_capability": "6.0"}, RTX_5090], None, "12.9"),
        ([T4, RTX_5090], "cu128", None),
    ],
)
def test_what_would_suit_every_card(cards, index, base_cuda):
    suitable = verdict_on(examine_layers({}), *cards)["suitable"]
    assert (suitable["pytorch_index"] and suitable["pytorch_index"][-5:], suitable["base_cuda"]) == (index, base_cuda)


def test_a_files_name_cannot_steer_the_terminal():
    answer = verdict_on(examine_layers({**base("12.4"), **program("sm_90a", path="app/\x1b[2J\nk")}), A100)
    assert answer["decided_by"] == "/app/?[2J k"
    assert all(reason.isprintable() for reason in answer["reasons"])
