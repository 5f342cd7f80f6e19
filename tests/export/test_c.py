"""The object file, linked by a C compiler."""

import shutil
import subprocess
from dataclasses import replace

import pytest
from export.exported import CASES, DOUBLE, Exercise, export_kernels, faults

from tilewright.backends import backend_named, find_device
from tilewright.backends.cpu.codegen.isa import ARM_FEATURES, BFLOAT16_ISAS, BYTE_ISAS, CPUID_BITS, ISAS, runs
from tilewright.formats.shorthand import gemm

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")

THREADED = replace(gemm("f32", 200, 160, 96), name="threaded")
PROGRAM = r"""
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
#include "tuned.h"

#define REQUIRE(condition) if (!(condition)) { fputs(#condition, stderr); exit(1); }

static void *loaded(const char *path, size_t size) {
    void *tensor = calloc(size, 1);
    FILE *file = fopen(path, "rb");
    REQUIRE(!file || fread(tensor, size, 1, file) == 1);
    return tensor;
}

static void save(const char *path, const void *tensor, size_t size) {
    FILE *file = fopen(path, "wb");
    REQUIRE(fwrite(tensor, size, 1, file) == 1 && fclose(file) == 0);
}

static void run_all(void) { CALLS }

int main(int count, char **arguments) {
    REQUIRE(tuned_select_gemm(TUNED_FLOAT32, 1, 37, 50, 70, 0, 1, 50) == tuned_run_linear_script_x);
    REQUIRE(tuned_select_gemm(TUNED_FLOAT32, 1, 38, 50, 70, 0, 1, 50) == NULL);
    REQUIRE(tuned_select_matmul(TUNED_FLOAT32, 6, 9, 10, 16) == tuned_run_attention);
    REQUIRE(tuned_select_trilu(TUNED_FLOAT16, 3, 21, 19, 1) == NULL);
    REQUIRE(tuned_run_mask(NULL, NULL, 0) == EINVAL);
    tuned_packed *packed;
    void *any = calloc(1 << 16, 1);
    REQUIRE(tuned_pack_weights(NULL, &packed) == EINVAL);
    REQUIRE(tuned_pack_quantized_weights(any, &packed) == 0);
    REQUIRE(tuned_packed_run_weights(any, packed, any, any, 1, 1) == EINVAL);
    REQUIRE(tuned_packed_run_weights(any, NULL, any, any, 1, 1) == EINVAL);
    tuned_packed_free(packed);
    REQUIRE(tuned_select_packed_gemm(TUNED_FLOAT32, 1, 21, 37, 50, 0, 1, 37).run == tuned_packed_run_weights);
    REQUIRE(tuned_select_packed_gemm(TUNED_FLOAT32, 1, 37, 50, 70, 0, 1, 50).pack == NULL);
    run_all();
    usleep(20000); /* The workers fall asleep. */
    run_all();
    printf("%d", tuned_uses_tuned_kernels());
    fflush(stdout);
    if (count == 1) return 0;
    if (fork() == 0) { run_all(); return 0; }
    int status;
    wait(&status);
    return status != 0;
}
"""


def call_in_c(exercise):
    call, tensors = exercise.as_json(), exercise.as_json()["tensors"]
    loads = [f'void *{role} = loaded("{exercise.name}.{role}", {t["bytes"]});' for role, t in tensors.items()]
    bias, a_zero, b_zero = (role if role in tensors else "NULL" for role in ("bias", "a_zero", "b_zero"))
    arguments = {
        "Gemm": f"a, b, {bias}, out, {call['alpha']}, {call['beta']}",
        "MatMul": "a, b, out",
        "MatMulInteger": f"a, b, {a_zero}, {b_zero}, out",
        "Trilu": f"a, out, {call['diagonal']}",
    }[call["op"]]
    arguments += ", residual" * ("residual" in tensors)
    run = f"REQUIRE(tuned_run_{exercise.name}({arguments}) == 0);"
    saving = f'save("{exercise.name}.out", out, {tensors["out"]["bytes"]}); '
    return "{\n" + "\n".join([f'remove("{exercise.name}.out");', *loads, run, saving]) + "\n}\n"


def shell(command, folder):
    done = subprocess.run(command, shell=True, cwd=folder, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder, device = tmp_path_factory.mktemp("c"), replace(find_device("cpu"), units=3)
    winner = next(c for c in backend_named("cpu").ranked(THREADED.problem, device) if c.config["threads"] > 1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILEWRIGHT_LIBRARY", str(folder / "library"))
        entries = export_kernels([THREADED, *CASES, DOUBLE], device, folder, [winner])
    assert (entries[0].candidate, entries[0].tuned, entries[1].tuned) == (winner, True, False)
    exercises = [Exercise(entry, folder) for entry in entries]
    (folder / "user.c").write_text(PROGRAM.replace("CALLS", "".join(map(call_in_c, exercises))))
    assert shell("cc user.c tuned.o -pthread -o user", folder).stderr == ""
    return folder, exercises


def test_results_match_the_reference_also_after_a_fork(built):
    folder, exercises = built
    assert shell("./user fork", folder).stdout == "1"
    assert faults(exercises) == {}


@pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="needs qemu-user")
def test_an_older_processor_gets_the_portable_kernels(built):
    if "avx2" not in find_device("cpu").features:
        pytest.skip("needs a host with AVX2")
    folder, exercises = built
    assert shell("qemu-x86_64 -cpu Nehalem ./user", folder).stdout == "0"
    assert faults(exercises) == {}


@pytest.mark.parametrize("isa", [x for x in BFLOAT16_ISAS if x.machine == "x86_64"], ids=repr)
def test_a_kernel_for_a_matrix_unit_says_whether_it_runs(tmp_path, isa):
    host, case = find_device("cpu"), replace(gemm("bf16", 50, 70, 90, "nt"), name="layer")
    if host.features[0] != "x86_64":
        pytest.skip("needs x86-64")
    device = replace(host, features=("x86_64", *ISAS[0].features), extensions=isa.features)
    family = "amx" if isa.matrix_unit == "amx" else "bf16_pairs"
    winner = next(c for c in backend_named("cpu").ranked(case.problem, device) if c.family == family)
    exercises = [Exercise(entry, tmp_path) for entry in export_kernels([case], device, tmp_path, [winner])]
    main = f'int main(void) {{ {call_in_c(exercises[0])} printf("%d", tuned_uses_tuned_kernels()); }}'
    (tmp_path / "user.c").write_text(PROGRAM.partition("static void run_all")[0] + main)
    said = shell("cc user.c tuned.o -pthread -o user && ./user", tmp_path).stdout
    assert said == str(int(runs(host, isa)))
    assert isa.features[-1] in (tmp_path / "tuned.h").read_text()
    assert faults(exercises) == {}


def test_the_readmes_command_runs_the_example(built):
    folder, _ = built
    command = (folder / "README.md").read_text().partition("```sh\n")[2].partition("\n")[0]
    strict = command.replace("cc ", "cc -std=c99 -Wall -Wextra -pedantic -Werror ", 1)
    assert shell(strict, folder).stdout.count(": right") == 7


def test_the_example_sees_one_wrong_element_and_a_wrong_layout(built):
    folder, _ = built
    example = (folder / "example.c").read_text()
    faults = {
        "static const axis axes[]": "((uint16_t *)out)[3] ^= 0x4040; static const axis axes[]",
        "kernel.pack(b, ": "kernel.pack((char *)b + 4, ",
    }
    for (right, wrong), count in zip(faults.items(), (7, 2), strict=True):
        (folder / "faulty.c").write_text(example.replace(right, wrong).replace("size + 1", "size + 8"))
        assert (
            shell("cc faulty.c tuned.o -pthread -o faulty && ! ./faulty", folder).stdout.count("WRONG")
            == count
        )


def test_a_packed_kernel_does_not_take_a_plain_pointer(built):
    folder, _ = built
    call = "int f(float *x) { return tuned_packed_run_weights(x, x, x, x, 1, 1); }"
    (folder / "mistaken.c").write_text(f'#include "tuned.h"\n{call}')
    assert "incompatible" in shell("! cc -Werror -c mistaken.c", folder).stderr


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_it_links_into_a_shared_library_from_cpp(built):
    shell(
        "c++ -shared -fPIC -x c++ example.c -x none tuned.o -pthread -Wl,--no-undefined -o user.so", built[0]
    )
    assert (built[0] / "user.so").stat().st_size > (built[0] / "tuned.o").stat().st_size / 2


def test_the_object_can_ask_for_every_feature_that_a_kernel_may_use():
    every = (*ISAS, *BFLOAT16_ISAS, *BYTE_ISAS)
    assert {x for isa in every for x in isa.features} - {"neon"} == {*CPUID_BITS, *ARM_FEATURES}
