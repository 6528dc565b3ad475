import pytest

from ansible_collections.gpugate.host.plugins.module_utils._images.advice import waste
from ansible_collections.gpugate.host.plugins.module_utils._images.answers import describe_layers
from ansible_collections.gpugate.host.plugins.module_utils._images.cuda.cards import recorded_cards
from ansible_collections.gpugate.host.plugins.module_utils._images.layers import scan
from support.image_layers import SITE, Link, elf, fatbin, symlink, torch
from support.image_reading import examine_layers
from support.image_samples import RTX_5090, T4, run

BASE = {"usr/local/cuda-12.1/lib64/libcudart.so.12": "r" * 3000, "usr/lib/x86_64-linux-gnu/libcudnn.so.9": "d" * 5000}
WHEELS = {**torch("2.3.0", "12.1"), f"{SITE}/nvidia/cuda_runtime/lib/libcudart.so.12": "r" * 3000}


@pytest.fixture(autouse=True)
def kilobytes_for_megabytes(monkeypatch):
    for module, name in ((waste, "_WORTH_A_REBUILD"), (scan, "_COMPARED_FROM")):
        monkeypatch.setattr(module, name, 1000)


def advice(*layers, steps=None, on=T4):
    return describe_layers(examine_layers(*layers, steps=steps), recorded_cards([on], "native"))["advice"]


def savings(*layers, steps=None):
    return [(each["kind"], each["saves"], *each["steps"]) for each in advice(*layers, steps=steps)]


def test_each_cause_has_its_bytes_its_step_and_its_cure():
    app = {"app/model.safetensors": "w" * 9000, "app/data/set.csv": "c" * 1500}
    built = {
        "root/.cache/pip/http-v2/a.body": "p" * 4000,
        "usr/lib/libx.a": "s" * 3000,
        "tmp/o": "o" * 2000,
        "tmp/small": "1",
    }
    steps = ["COPY . /app # buildkit", run("./build"), run("chown -R app /app"), run("rm -r /tmp")]
    found = advice(app, built, app, {".wh.tmp": ""}, steps=steps)
    assert [(each["kind"], each["saves"], *each["steps"], each["paths"][0]) for each in found] == [
        ("overwritten", 10500, 0, "/app/model.safetensors"),
        ("model_weights", 9000, 2, "/app/model.safetensors"),
        ("cache", 4000, 1, "/root/.cache/pip/http-v2/a.body"),
        ("static_libraries", 3000, 1, "/usr/lib/libx.a"),
        ("deleted", 2001, 1, "/tmp/o"),
    ]
    assert "Step 2 changes the files' owner" in found[0]["text"]
    assert "COPY --chown" in found[0]["text"]
    assert "Step 3 deletes" in found[-1]["text"]


def test_a_file_counts_once_and_only_when_its_last_link_goes():
    files = {"a/model.gguf": "w" * 2000, "b": Link("a/model.gguf")}
    assert savings(files, {".wh.a": ""}) == []
    assert savings(files, {".wh.a": ""}, {"b": "1"}) == [("overwritten", 2000, 0)]
    assert savings({"root/.cache/pip/model.gguf": "w" * 2000}) == [("cache", 2000, 0)]


@pytest.mark.parametrize("cache", ["root/.cache/uv/archive-v0/x", "opt/conda/pkgs/x"])
def test_a_cache_costs_nothing_where_the_environment_links_to_it(cache):
    assert savings({cache: "x" * 2000, f"{SITE}/x": Link(cache)}) == []
    assert savings({cache: "x" * 2000, f"{SITE}/x": "x" * 2000}) == [("cache", 2000, 0)]


def test_the_bases_cuda_goes_whole_unless_something_loads_it():
    assert savings(BASE, WHEELS) == [("unused_base_cuda", 8000, 0)]
    extension = {f"{SITE}/x/_C.so": elf(fatbin("sm_75"), ["libcudnn.so.9"])}
    assert savings(BASE, {**WHEELS, **extension}) == [("duplicate", 3000, 1)]


@pytest.mark.parametrize(
    "user",
    [
        {f"{SITE}/ctranslate2.libs/libct.so": elf(fatbin("sm_75") + b"libcublas.so.12\0")},
        {f"{SITE}/x/optional.so": elf(b"libcublas.so.12\0")},
        {"app/tool": elf(b"libcublas.so\0")},
        {"app/tool": elf(needed=["libcudart.so.12"])},
        {f"{SITE}/pycuda-2025.1.dist-info/METADATA": "1"},
    ],
)
def test_the_base_stays_for_whatever_has_only_its_libraries(user):
    base = {**BASE, "usr/local/cuda-12.1/lib64/libcublas.so.12": "b" * 2000}
    newer = {**torch(), f"{SITE}/nvidia/cu13/lib/libcudart.so.13": "1"}
    assert "unused_base_cuda" in [each["kind"] for each in advice(base, newer, on=RTX_5090)]
    assert advice(base, {**newer, **user}, on=RTX_5090) == []


@pytest.mark.parametrize(
    "user",
    [
        {f"{SITE}/numba-0.68.0.dist-info/METADATA": "1"},
        {f"{SITE}/jax_plugins/xla_cuda12/xla_cuda_plugin.so": elf(fatbin("sm_75"))},
        {"app/profiled": elf(fatbin("sm_75"), ["libcupti.so.12"]), "usr/local/cuda-12.1/lib64/libcupti.so.12": "1"},
    ],
)
def test_a_devel_base_stays_for_whatever_runs_its_tools(user):
    steps = [run("apt-get install cuda-cudart-12-1"), run("apt-get install cuda-nvcc-12-1"), run("./install")]
    assert savings(BASE, {"usr/local/cuda-12.1/bin/ptxas": "n" * 7000}, user, steps=steps) == []


def test_a_cache_stays_where_a_symlink_leads_into_it():
    cache = "root/.cache/uv/archive-v0/x"
    assert savings({cache: "x" * 2000, f"{SITE}/x": symlink(f"/{cache}")}) == []
    assert savings({cache: "x" * 2000, "root/.cache/uv/wheels/x": symlink(f"/{cache}")}) == [("cache", 2000, 0)]


def test_the_static_libraries_that_a_compiler_needs_at_run_time_stay():
    kept = {f"usr/lib/{name}.a": name * 500 for name in ("libgcc", "libc_nonshared", "libcudadevrt")}
    assert savings({**kept, "usr/lib/libx.a": "x" * 2000}) == [("static_libraries", 2000, 0)]


def test_small_files_add_up():
    small = {f"tmp/{size}": "x" * size for size in range(100, 120)}
    (found,) = advice(small, {".wh.tmp": ""})
    assert (found["saves"], found["paths"]) == (2190, ["/tmp/119", "/tmp/118", "/tmp/117"])


def test_a_devel_base_is_priced_by_its_files():
    steps = [run("apt-get install cuda-cudart-12-1"), run("apt-get install cuda-nvcc-12-1 git")]
    devel = {"usr/local/cuda-12.1/bin/nvcc": "n" * 7000, "usr/bin/git": "g" * 2000}
    assert savings(BASE, devel, steps=steps) == [("runtime_base", 7000, 1)]


def test_files_of_one_size_are_not_taken_for_copies():
    assert savings({"a": "x" * 2000, "b": "x" * 1999 + "y"}) == []


def test_a_copied_context_is_shown_by_folder_and_promises_nothing():
    files = {"app/data/1": "a" * 1500, "app/data/2": "b" * 1500, "app/notes": "n" * 2000}
    (found,) = advice(files, steps=["COPY --chown=1 . /app # buildkit"])
    assert (found["kind"], found["saves"], found["paths"]) == ("build_context", None, ["/app/data", "/app/notes"])
    assert found["saves_at_most"] == 5000
