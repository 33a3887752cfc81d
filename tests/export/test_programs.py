"""Exports in C and C++ programs: linking, threads, forks, unloading, refusals, and CPUs that lack a feature."""

import ctypes
import re
import shlex
import subprocess
from pathlib import Path

import c_library
import numpy as np
import pytest
from exported import build, run, tool, tools_for

import kdsl
from kdsl.tools import command

VECTOR = kdsl.spec(np.float32, 1)


@kdsl.kernel
def scale(x, factor, out):
    for i in kdsl.parallel(len(x)):
        out[i] = x[i] * factor


@kdsl.kernel
def wait(flags):
    for i in kdsl.parallel(len(flags)):
        while kdsl.atomic_add(flags, i, 0) == 0:
            pass
        assert flags[i] == 1, "stop"


USING_SCALE = """
#include <dirent.h>
#include "scale.h"
enum { N = 1 << 20 };
static float x[N], out[N];
static const int64_t shape[] = {N};
static inline int threads(void) {
    int count = -2;
    DIR *tasks = opendir("/proc/self/task");
    while (readdir(tasks)) count++;
    return closedir(tasks), count;
}
#define SCALES(function, factor) \\
    (x[0] = x[N - 1] = 1, !function(x, shape, NULL, factor, out, shape, NULL) && out[0] + out[N - 1] == 2 * factor)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("größe, 'x'")
    tool("cc")
    scale.lower(VECTOR, 1.0, VECTOR).export(folder / "scale.so")
    scale.lower(VECTOR, 1.0, VECTOR).export(folder / "other.o", name="other")
    wait.lower(kdsl.spec(np.int64, 1)).export(folder / "wait.o")
    return folder


def test_a_library_needs_only_the_c_library(folder):
    listing = subprocess.check_output([tool("readelf"), "-dlW", folder / "scale.so"], text=True)
    assert set(re.findall(r"NEEDED.*\[(?:lib)?([a-z]+)", listing)) <= {"c", "m", "dl", "pthread", "ld"}
    assert re.search(r"GNU_STACK.* RW ", listing)


def test_the_thread_count(folder):
    main = """int main(void) {
        if (!SCALES(kdsl_scale, 2)) return puts(kdsl_scale_error()) < 0;
        printf("%d ", threads());
        assert(kdsl_scale_set_num_threads(0) == -1 && strstr(kdsl_scale_error(), "ValueError: the number of threads"));
        assert(kdsl_scale_set_num_threads(5) == 0 && SCALES(kdsl_scale, 3));
        printf("%d", threads());
    }"""
    build(folder, USING_SCALE + main, "./scale.so")
    assert run(folder, KDSL_NUM_THREADS="1") == "1 5"
    assert run(folder, KDSL_NUM_THREADS="3", OMP_NUM_THREADS="1") == "3 5"
    assert run(folder, OMP_NUM_THREADS="1,4") == "1 5"
    assert run(folder, KDSL_NUM_THREADS="3x").startswith("ValueError: KDSL_NUM_THREADS must be a whole number")


@pytest.mark.parametrize("linking", [["./scale.so"], ["-static", "-Dkdsl_scale=kdsl_other"]], ids=["shared", "static"])
def test_exports_share_one_pool_which_survives_forks_and_failures(folder, linking):
    main = """
    #include <sys/wait.h>
    #include <unistd.h>
    #include "other.h"
    #include "wait.h"
    int main(void) {
        int status;
        assert(SCALES(kdsl_scale, 2) && SCALES(kdsl_other, 3) && threads() == 4);
        if (fork() == 0) _exit(!(threads() == 1 && SCALES(kdsl_other, 4) && threads() == 4));
        assert(wait(&status) > 0 && status == 0);
        int64_t flags[1024] = {0};  // every iteration but the first of the last share would run for ever
        for (int i = 768; i < 1024; i++) flags[i] = 2;
        assert(kdsl_wait(flags, (int64_t[]){1024}, NULL) == -1 && SCALES(kdsl_scale, 5));
        puts(kdsl_wait_error());
    }"""
    build(folder, USING_SCALE + main, "other.o", "wait.o", *linking, standard="gnu99")
    assert run(folder, KDSL_NUM_THREADS="4").startswith(f"AssertionError: stop\n  at {__file__}:")


@pytest.mark.parametrize("library", ["scale", "other"])
def test_dlclose_leaves_no_thread_in_unmapped_code(folder, library):
    subprocess.run([tool("cc"), "-shared", "other.o", "-o", "other.so"], cwd=folder, check=True)
    main = f"""
    #include <dlfcn.h>
    #include <unistd.h>
    int main(void) {{
        for (int round = 0; round < 20; round++) {{
            void *library = dlopen("./{library}.so", RTLD_NOW);
            __typeof__(&kdsl_scale) function;
            *(void **)&function = dlsym(library, "kdsl_{library}");
            assert(SCALES(function, round) && dlclose(library) == 0 && usleep(500) == 0);
        }}
        printf("%d", threads());
    }}"""
    build(folder, USING_SCALE + main, "-ldl", standard="gnu99")
    assert run(folder, KDSL_NUM_THREADS="3") == "3"


def test_bad_arguments_are_refused_and_each_thread_has_its_own_error(folder):
    main = """
    #include <pthread.h>
    #define REFUSED(...) assert(kdsl_scale(__VA_ARGS__, NULL, 1, out, shape, NULL) == -1), puts(kdsl_scale_error())
    static void *elsewhere(void *nothing) {
        assert(*kdsl_scale_error() == 0);
        REFUSED(x, NULL);
        return nothing;
    }
    int main(void) {
        pthread_t thread;
        REFUSED((float *)((char *)x + 2), shape);
        REFUSED(x, (int64_t[]){-1});
        REFUSED(NULL, shape);
        assert(!pthread_create(&thread, NULL, elsewhere, NULL) && !pthread_join(thread, NULL));
        puts(kdsl_scale_error());
        return kdsl_scale(NULL, (int64_t[]){0}, NULL, 1, NULL, (int64_t[]){0}, NULL);
    }"""
    build(folder, USING_SCALE + main, "./scale.so", "-fsanitize=leak")
    unsound, null = "must be aligned, with extents from 0 to 2**48", "is null, but not empty"
    said = re.findall(r"ValueError: argument 'x' of scale (.*)", run(folder))
    assert said == [unsound, unsound, null, "has a null shape", null]


@pytest.mark.parametrize(
    ("arch", "old", "lacking", "new"),
    [
        ("x86-64-v2", "qemu64", "SSSE3", "Nehalem"),
        ("x86-64-v3", "Nehalem", "AVX", "Haswell"),
        ("x86-64-v4", "Haswell", "AVX512F", None),
    ],
)
def test_a_cpu_that_lacks_a_feature_gets_an_error(arch, old, lacking, new, tmp_path):
    tools_for(arch)
    qemu = tool("qemu-x86_64")
    scale.lower(VECTOR, 1.0, VECTOR, arch=arch).export(tmp_path / "scale.so")
    main = 'int main(void) { puts(SCALES(kdsl_scale, 2) ? "right" : kdsl_scale_error()); }'
    build(tmp_path, USING_SCALE + main, "./scale.so")
    assert f"RuntimeError: scale was exported for {arch}, and this CPU lacks {lacking}:" in run(
        tmp_path, qemu, "-cpu", old
    )
    assert new is None or run(tmp_path, qemu, "-cpu", new) == "right\n"


def größe(int, new, x_shape, x, α, result, NULL, comment: kdsl.Static[str]):
    made = x * (int + new + x_shape + α + result + NULL)
    return {"default": made, "blocks": made[1:], "sched_priority": 1, "defined": 2, "1 2": "text\\?"}


@pytest.mark.parametrize(("compiler", "standard"), [("cc", "c99"), ("c++", "c++11")])
def test_awkward_names_and_no_leaks(compiler, standard, tmp_path):
    kdsl.kernel(größe).lower(1, 1, 1, VECTOR, 1, 1, 1, "*/ ??/\n\\").export(tmp_path / "grö ße.o")
    main = """
    #include "grö ße.h"
    #include "grö ße.h"
    int main(void) {
        const float x[] = {1, 2, 3};
        const int64_t shape[] = {3};
        kdsl_grosse_result r;
        assert(kdsl_grosse(1, 2, 3, x, shape, NULL, 4, 5, 6, NULL) == -1);
        assert(kdsl_grosse(1, 2, 3, NULL, shape, NULL, 4, 5, 6, &r) == -1 && kdsl_grosse_free(&r) == 0);
        assert(kdsl_grosse(1, 2, 3, x, shape, NULL, 4, 5, 6, &r) == 0 && r.blocks.data == r.default_.data + 1);
        printf("%g %d %s", r.blocks.data[1], (int)r.blocks.shape[0], r.item1_2);
        return kdsl_grosse_free(&r) || kdsl_grosse_free(&r);
    }"""
    build(tmp_path, main, "grö ße.o", "-fsanitize=address", compiler=tool(compiler), standard=standard)
    assert run(tmp_path) == "63 2 text\\?"


def test_the_manual(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "export.md").read_text()
    python, c, shell, printed = (
        re.search(rf"```{kind}\n(.*?)```", page, re.S)[1] for kind in ("python", "c", "sh", "text")
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)  # to have the path restored
    Path("kernels.py").write_text(python)
    Path("main.c").write_text(c)
    tool("cc")
    words = shlex.split(re.search(r"`kdsl (export .*?)`", page)[1])
    assert command.main([*words[:-1], "named.o", "--name", "named"]) == 0  # which runs the page's Python too
    assert "int kdsl_named(" in Path("named.h").read_text()
    assert subprocess.check_output(shell, shell=True, text=True) == printed


def test_ctypes_functions_are_found_again_by_name(tmp_path):
    tool("cc")
    shifted, j0 = c_library.load(c_library.build(tmp_path / "own.so")).shifted, ctypes.CDLL("libm.so.6").j0
    j0.argtypes, j0.restype = [ctypes.c_double], ctypes.c_double

    @kdsl.kernel
    def scale(x, factor, out):
        for i in kdsl.parallel(len(x)):
            out[i] = shifted(x[i] * factor) - j0(0.0)

    scale.lower(VECTOR, 1.0, VECTOR).export(tmp_path / "scale.so")
    main = 'int main(void) { puts(SCALES(kdsl_scale, 2) ? "right" : kdsl_scale_error()); }'
    build(tmp_path, USING_SCALE + main, "./scale.so")
    assert run(tmp_path) == "right\n"
    (tmp_path / "own.so").unlink()
    assert run(tmp_path).startswith(f"OSError: scale calls shifted, which cannot be found: {tmp_path}/own.so")
