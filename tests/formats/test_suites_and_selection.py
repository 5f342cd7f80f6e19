from collections import Counter
from pathlib import Path

import pytest
from bench_files import gemm_case, load, saved, suite, without_source

from tilewright.formats.loading import load_cases
from tilewright.formats.selection import Selection
from tilewright.problem.errors import InputError

REFERENCE = Path(__file__).parents[3] / "shared" / "inputs"
needs_reference = pytest.mark.skipif(not REFERENCE.is_dir(), reason="the reference inputs are not here")
SUITE_SIZES = {"gemm": 76, "matmul-integer": 23, "trilu": 27}


def cases_of(*inputs, **selection):
    return load_cases(inputs, Selection(**selection)).cases


def reference(name):
    return load_cases([REFERENCE / "clean" / f"{name.replace('-', '')}.bench.json"], Selection())


def test_the_built_in_suites_load_together_with_distinct_names():
    loaded = load_cases(["demo", *SUITE_SIZES], Selection())
    assert Counter(case.source for case in loaded.cases) == {"demo": 6, **SUITE_SIZES}
    assert loaded.notices == ()


def test_no_input_is_the_demo_and_it_covers_every_operator():
    assert {case.signature.op for case in cases_of()} == {"Gemm", "MatMul", "MatMulInteger", "Trilu"}


@needs_reference
@pytest.mark.parametrize("name", SUITE_SIZES)
def test_a_built_in_suite_has_the_reference_problems(name):
    def facts(cases):
        return Counter((c.problem, c.alpha, c.beta, c.diagonal, c.preset, c.primary) for c in cases)

    assert facts(cases_of(name)) == facts(reference(name).cases)


@needs_reference
@pytest.mark.parametrize("name", SUITE_SIZES)
def test_a_suite_copied_from_a_page_equals_its_clean_twin(name):
    copied = load_cases([REFERENCE / "as-received" / f"{name.replace('-', '')}.txt"], Selection())
    assert without_source(copied) == without_source(reference(name))
    assert (len(copied.notices), reference(name).notices) == (1, ())


def test_a_file_wins_over_a_suite_of_its_name_and_a_folder_does_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(tmp_path, suite(gemm_case()), "gemm")
    (tmp_path / "trilu").mkdir()
    assert (len(cases_of("gemm")), len(cases_of("trilu"))) == (1, 27)


@pytest.mark.parametrize(
    ("dtype", "op", "types"),
    [
        (None, "Gemm", "float32 float32"),
        ("BF16", "Gemm", "bfloat16 bfloat16"),
        ("int8", "MatMulInteger", "int8 int8"),
        ("u8s8", "MatMulInteger", "uint8 int8"),
    ],
)
def test_one_problem_from_sizes(dtype, op, types):
    (case,) = cases_of(gemm=("2x3x5",), dtypes=(dtype,))
    problem = case.problem
    assert (case.signature.op, f"{problem.a.dtype} {problem.b.dtype}") == (op, types)
    assert (problem.m, problem.n, problem.k) == (2, 3, 5)


@pytest.mark.parametrize(
    ("selection", "names"),
    [
        ({"case": ("a*",)}, "a1 a[2]"),
        ({"case": ("b", "a[2]")}, "a[2] b"),
        ({"preset": ("Smoke",)}, "a1 b"),
        ({"primary": True}, "a[2] b"),
        ({"case": ("a*",), "preset": ("smoke",)}, "a1"),
    ],
)
def test_filters(tmp_path, selection, names):
    primary = {"primary": True}
    document = suite(
        gemm_case("a1", preset="smoke"),
        gemm_case("a[2]", bench=primary),
        gemm_case("b", preset="smoke", bench=primary),
    )
    assert [case.name for case in load(tmp_path, document, **selection).cases] == names.split()


@pytest.mark.parametrize(
    ("inputs", "selection", "message"),
    [
        ([], {"case": ("attention", "atention")}, "matches no case; did you mean 'attention'"),
        ([], {"case": ("linear",)}, r"as in '\*linear\*'"),
        ([], {"preset": ("edge",)}, "--preset 'edge' matches no case"),
        ([], {"case": ("attention",), "primary": True}, "--case and --primary together"),
        ([], {"gemm": ("1x1x1",), "primary": True}, "--primary matches no case"),
        ([], {"gemm": ("8x8",)}, "three sizes"),
        ([], {"gemm": ("8x8x8",), "dtypes": ("int32",)}, "--dtype is f32"),
        ([], {"dtypes": ("f16",)}, "needs --gemm"),
        ([], {"precision": "low"}, "--precision is"),
        ([], {"precision": "invariant"}, "--precision is"),
        (["gem"], {}, "gem: no such file or built-in suite; did you mean 'gemm'"),
    ],
)
def test_a_bad_selection_is_an_input_error(inputs, selection, message):
    with pytest.raises(InputError, match=message):
        cases_of(*inputs, **selection)


def test_packing_shapes_every_product_and_precision_only_float32():
    for plain, case in zip(cases_of(), cases_of(packed=True, precision="tf32"), strict=True):
        if case.signature.op == "Trilu":
            assert case == plain
        else:
            assert case.problem.packed
            assert (case.signature.precision == "tf32") == (case.problem.dtype.name == "float32")
