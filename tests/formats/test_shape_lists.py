"""Logs of libraries, and tables of sizes."""

import os
import threading
import tracemalloc
import zipfile
from itertools import product

import pytest
from bench_files import gemm_case, load, saved, suite
from hypothesis import given, settings
from hypothesis import strategies as st

from tilewright.formats.loading import load_cases
from tilewright.formats.selection import Selection
from tilewright.problem.errors import InputError
from tilewright.tuning.results import describe


def trace(a="rows=64 cols=96 ld=64", b="rows=64 cols=32 ld=64", d="rows=96 cols=32 ld=96", **given):
    type, compute = given.get("type", "R_32F"), given.get("compute", "transa=OP_T")
    return (
        f"[2025-03-04 10:00:00][cublasLt][77][Trace][cublasLtSSSMatmul] A=0X7F10 Adesc=[type={type} {a}] "
        f"B=0X7F20 Bdesc=[type={type} {b}] C=0X7F30 Cdesc=[type={type} {d}] D=0X7F30 Ddesc=[type={type} {d}] "
        f"computeDesc=[scaleType=R_32F {compute}] algo=[algoId=2] beta={given.get('beta', 0)} stream=0X0"
    )


def verbose(sizes="32x64:64x96", wei="wei:f32::blocked:ba::f0", attributes="", primitive="matmul,jit,undef"):
    memories = f"src:f32::blocked:ab::f0 {wei} dst:f32::blocked:ab::f0"
    return f"onednn_verbose,v1,primitive,exec,cpu,{primitive},{memories},{attributes},,{sizes},0.25"


ROCBLAS = "./rocblas-bench -f gemm -r s --transposeA T --transposeB N -m 96 -n 32 -k 64"
HIPBLASLT = "hipblaslt-bench --api_method c -m 96 -n 32 -k 64 --transA T --transB N -r f32_r"
PROFILE = "- { rocblas_function: \"rocblas_sgemm\", transA: 'T', transB: 'N', M: 96, N: 32, K: 64 }"
# Each is x[32, 64] times the transpose of w[96, 64].
LAYER = {
    "tunableop": "GemmTunableOp_float_TN,tn_96_32_64_ld_64_64_96",
    "tunableop results": "Validator,PT_VERSION,2.5.0\nGemmTunableOp_float_TN,tn_96_32_64,Default,0.01",
    "rocblas": ROCBLAS,
    "rocblas wrapped": ROCBLAS.replace(" -m", " \\\n  -m"),
    "hipblaslt": HIPBLASLT,
    "profile": PROFILE,
    "profile wrapped": PROFILE.replace(" M:", "\n  M:"),
    "profile as a block": "- K: 64\n  M: 96\n  N: 32\n  rocblas_function: rocblas_sgemm\n  transA: T",
    "in colour": f"\x1b[36m(worker)\x1b[0m {ROCBLAS}\x1b[0m",
    "hipblaslt profile": "- { function: matmul, M: 96, N: 32, K: 64, transA: T, transB: N, a_type: f32_r }",
    "cublaslt": trace(),
    "cublaslt by row": trace(
        *(f"rows={r} cols={c} ld={c} order=ORDER_ROW" for r, c in ((32, 64), (96, 64), (32, 96))),
        compute="transb=OP_T",
    ),
    "verbose": verbose(),
    "verbose with a timestamp": verbose().replace("v1,", "v1,1693533460193.346924,"),
    "verbose, old": "dnnl_verbose,exec,cpu,matmul,ref,undef,src_f32::blocked:ab:f0 wei_f32::blocked:ba:f0 "
    "dst_f32::blocked:ab:f0,,,32x64:64x96:32x96,1e-05",
    "verbose layer": verbose(
        "mb32ic16ih2iw2oc96", "wei:f32::blocked:abcd::f0", "", "inner_product,jit,forward"
    ),
    "benchdnn": "--wtag=ba 32x64:64x96",
    "table": "M,N,K,transB\n32,96,64,yes",
    "table by column": "transA,transB,M,N,K,lda,ldb,ldc\nT,N,96,32,64,64,64,96",
}


def only(folder, text, **selection):
    (case,) = load(folder, text, **selection).cases
    return case


def rows(loaded):
    return [(r.dtype, r.batch, r.m, r.n, r.k, r.calls) for r in map(describe, loaded.cases)]


@pytest.mark.parametrize("form", LAYER)
def test_every_form_of_one_layer_is_the_problem_that_a_call_has(tmp_path, form):
    inputs = {"a": {"shape": [32, 64], "dtype": "f32"}, "b": {"shape": [96, 64], "dtype": "f32"}}
    expected = only(tmp_path, suite(gemm_case(inputs=inputs, attrs={"transB": 1})))
    loaded = load(tmp_path, LAYER[form])
    assert ([case.signature for case in loaded.cases], loaded.notices) == ([expected.signature], ())
    is_by_row = form.startswith(("verbose", "benchdnn")) or form in ("table", "cublaslt by row")
    assert rows(loaded) == [("float32", 1, *((32, 96) if is_by_row else (96, 32)), 64, 1)]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("plain.csv", {"f32-32x96x64": 1, "f32-8x48x64": 1}),
        ("tunableop.csv", {"f32-96x32x64-tn": 1, "bf16-48x8x64-tn-bias": 1, "f16-4x16x24x32-nn": 1}),
        ("hipblaslt-bench.log", {"f16-96x32x64-tn": 1}),
        ("cublaslt.log", {"f16-96x32x64-tn": 1}),
        ("rocblas-bench.log", {"f32-96x32x64-tn": 1}),
        ("rocblas-profile.yaml", {"f16-96x32x64-tn": 12}),
        ("benchdnn.txt", {"toy:fc": 12, "toy:scores": 2}),
        ("onednn-verbose.log", {"f32-32x96x64-nt": 1}),
    ],
)
def test_reported_files(shared, name, expected):
    loaded = load_cases([shared / "inputs/reported" / f"shapes-{name}"], Selection())
    assert ({case.name: case.calls for case in loaded.cases}, loaded.notices) == (expected, ())


@pytest.mark.parametrize(("trans_a", "trans_b"), list(product("NT", repeat=2)))
def test_leading_dimensions_and_batch_strides_are_kept(tmp_path, trans_a, trans_b):
    line = (
        f"rocblas-bench -f gemm_strided_batched_ex --transposeA {trans_a} --transposeB {trans_b} -m 5 -n 6 "
        "-k 7 --alpha -2 --beta 0.5 --lda 11 --ldb 12 --ldc 13 --ldd 14 --stride_a 100 --stride_b 0 "
        "--stride_c 300 --stride_d 400 --batch_count 3 --a_type h --b_type h --c_type s --d_type s"
    )
    case = only(tmp_path, line)
    call = case.signature
    assert (call.b.shape, call.b.strides) == ((3, 5, 7) if trans_a == "T" else (3, 7, 5), (100, 11, 1))
    assert (call.a.shape, call.a.strides) == ((3, 7, 6) if trans_b == "T" else (3, 6, 7), (0, 12, 1))
    assert (call.bias.strides, call.out.strides, call.out.dtype.name) == (
        (300, 13, 1),
        (400, 14, 1),
        "float32",
    )
    assert (case.alpha, case.beta, case.sizes) == (-2, 0.5, "3×5×6×7")


def test_a_batch_in_cublaslts_trace(tmp_path):
    case = only(
        tmp_path,
        trace(
            "rows=64 cols=96 ld=64 batchCount=3",
            "rows=64 cols=32 ld=192 batchCount=3 stridedBatchOffset=64",
            "rows=96 cols=32 ld=288 batchCount=3 stridedBatchOffset=96",
        ),
    )
    call = case.signature
    assert (call.b.strides, call.a.strides, call.out.strides) == ((0, 64, 1), (64, 192, 1), (96, 288, 1))


@pytest.mark.parametrize(
    ("line", "activation", "precision"),
    [
        ("GemmAndBiasTunableOp_tf32_TN,tn_96_32_64_ld_64_64_96", None, "tf32"),
        (f"{HIPBLASLT} --bias_vector --activation_type relu --compute_type xf32_r", "relu", "tf32"),
        (trace(compute="transa=OP_T epilogue=EPILOGUE_GELU_BIAS"), "gelu_tanh", "full"),
        (trace(compute="computeType=COMPUTE_32F_FAST_TF32 transa=OP_T epilogue=EPILOGUE_BIAS"), None, "tf32"),
        (
            verbose(
                wei="wei:f32::blocked:ba::f0 bia:f32::blocked:ab::f0_mask2",
                attributes="attr-post-ops:eltwise_gelu_erf",
            ),
            "gelu",
            "full",
        ),
        ("--bia-dt=f32 --attr-post-ops=swish:1 --attr-fpmath=tf32 32x64:64x96", "silu", "tf32"),
    ],
)
def test_bias_activation_and_precision(tmp_path, line, activation, precision):
    loaded = load(tmp_path, line)
    call = loaded.cases[0].signature
    assert (call.bias.shape, call.activation, call.precision) == ((96,), activation, precision)
    assert loaded.notices == ()


@pytest.mark.parametrize(
    ("line", "note"),
    [
        (verbose(attributes="attr-post-ops:eltwise_relu:0.1"), "without the post-op eltwise_relu:0.1"),
        ("--dt=u8:s8:f32 32x64:64x96", "with a result of int32, not float32"),
        (f"{HIPBLASLT} --scaleA 1", "without scales"),
        (trace(compute="transa=OP_T epilogue=EPILOGUE_DGELU"), "the epilogue DGELU"),
        (f"{ROCBLAS} --batch_count 2 --stride_a 6144 --stride_c 5", "with a dense result"),
    ],
)
def test_what_a_case_leaves_out_is_said(tmp_path, line, note):
    loaded = load(tmp_path, line)
    assert len(loaded.cases) == 1
    assert [note in notice for notice in loaded.notices] == [True]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (ROCBLAS.replace("-r s", "-r c"), "complex64"),
        ("GemmTunableOp_c10::complex<double>_TN,tn_96_32_64", "complex128"),
        (
            "ScaledGemmTunableOp_Float8_e4m3fn_Float8_e4m3fn_Half_TN,tn_96_32_64_ld_64_64_96_rw_1_bias_None",
            "float8_e4m3fn",
        ),
        (trace(type="R_8F_E4M3"), "8f_e4m3"),
        (f"{HIPBLASLT} --grouped_gemm", "grouped"),
        ("--dt=f16:s4:f16 96x64:64x32", "float16 and s4"),
    ],
)
def test_a_call_that_cannot_run_is_a_row_with_the_reason(tmp_path, line, reason):
    (row,) = load(tmp_path, f"{line}\n{line}\n").refused
    assert (row.m, row.n, row.k, row.calls) == (96, 32, 64, 2)
    assert reason in row.reason


def test_other_output_is_passed_over_and_repeats_are_counted(tmp_path):
    lines = [
        'loading {"options": 1}, Range: 0..5 \xff',
        "./rocblas-bench -f axpy -r s -n 5",
        "- { rocblas_function: rocblas_sgemv, M: 4, N: 4, call_count: 9 }",
        f"# {ROCBLAS}",
        f"[rank1]: 12:00:01 {ROCBLAS}",
        f" 40%|####  | 4/10\r{ROCBLAS} --iters 2",
        f"     10 {ROCBLAS}",
        PROFILE.replace(" }", ", call_count: 12 }"),  # Of the same calls.
        trace().replace("[Trace]", "[Api]"),
        verbose().replace("exec", "create:cache_miss"),
        ROCBLAS.replace(" -k 64", ""),
        trace(b="rows=63 cols=32 ld=64"),
        verbose()[:-6],
        "TunableOp_float_TN,tn_96_32_64_ld_64_64_96",
        *(line * 2 for line in (f"{ROCBLAS} ", PROFILE, trace(), verbose())),
    ]
    loaded = load(tmp_path, "\n".join(lines).encode("latin-1"))
    assert rows(loaded) == [("float32", 1, 96, 32, 64, 12)]
    assert [notice.split(": ")[1] for notice in loaded.notices] == [
        f"line {n} is left out" for n in range(12, 20)
    ]


def test_the_logs_of_several_processes_add_up(tmp_path):
    files = [saved(tmp_path, f"{ROCBLAS}\n" * count, f"rank{count}.log") for count in (2, 3)]
    assert [case.calls for case in load_cases(files, Selection()).cases] == [5]


def test_a_config_that_quotes_a_log_is_a_config(tmp_path):
    assert only(tmp_path, suite(gemm_case(provenance=ROCBLAS))).name == "first"


def test_a_layers_backward_passes(tmp_path):
    kinds = (f"inner_product,jit,backward_{kind}" for kind in ("data", "weights"))
    loaded = load(tmp_path, "\n".join(verbose("mb2ic3oc5", "wei:f32::blocked:ab::f0", "", k) for k in kinds))
    assert [case.name for case in loaded.cases] == ["f32-2x3x5", "f32-5x3x2-tn"]


def test_benchdnns_options_carry_over(tmp_path):
    saved(tmp_path, '2x3x4:1x4x5n"shared*7"\n--batch=more', "more")
    text = "--dt=f16,\\\n  u8:s8:s32 # 9x9:9x9\n--stag=ba 2x3:3x4\n5x6:6x7\n"
    loaded = load(tmp_path, text + "--reset --batch=more\n--binary 8x8:8x8")
    names = ["f16-2x4x3-tn", "u8s8-2x4x3-tn", "f16-5x7x6-tn", "u8s8-5x7x6-tn", "shared"]
    assert [case.name for case in loaded.cases] == names
    assert rows(loaded)[-1] == ("float32", 2, 3, 5, 4, 7)
    assert ["includes itself" in notice for notice in loaded.notices] == [True]


@pytest.mark.parametrize(
    "text",
    [
        '\ufeffLayers\r\n\r\n"k";"Note";"m";"n";"Calls"\r\n"4.096";"a;b";"32";"1.000";"3"\r\n;;;;\r\n',
        'M (rows),N,K,count\n32,"1,000","4,096",1\n32.0,1e3,4096,2\n',
        "M\tN\tK\tcount\n32\t1 000\t4'096\t3\n".encode("utf-16"),
        'M,N,K,count,note\n\uff13\uff12,1\xa0000,4096,3,"two\nlines"\n',
        "sep=;\nM;N;K;Count\n32,00;1.000,00;4.096,00;3\n",
        "| M | N | K | calls |\n|---|---|---|---|\n| 32 | 1000 | 4096 | 3 |\n",
        " M     N     K  count\n32  1000  4096      3\n",
    ],
)
def test_a_table_as_it_is_saved(tmp_path, text):
    assert rows(load(tmp_path, text, dtypes=("bf16",))) == [("bfloat16", 1, 32, 1000, 4096, 3)]


@pytest.mark.parametrize(
    "row", ["x,32,4,096,64", "x,32,,64", "x,32,9.5,64", "x,-1,2,3", "x,4.000,2,3", "Total,1,2,3"]
)
def test_a_bad_row_is_named(tmp_path, row):
    loaded = load(tmp_path, f"name,M,N,K\nq,1,2,3\n{row}\n")
    assert [case.name for case in loaded.cases] == ["q"]
    assert ["line 3 is left out" in notice for notice in loaded.notices] == [True]
    with pytest.raises(InputError, match="no product that can be read; line 2"):
        load(tmp_path, f"name,M,N,K\n{row}\n")


def test_tables_that_follow_each_other_keep_their_own_columns(tmp_path):
    loaded = load(tmp_path, "M,N,K\n1,2,3\nM,N,K\n1,2,3\n\nDecoder\ncalls,K,N,M\n9,4,5,6\n")
    assert (rows(loaded), loaded.notices) == ([("float32", 1, 1, 2, 3, 2), ("float32", 1, 6, 5, 4, 9)], ())


def test_a_workbook_is_to_be_saved_as_csv(tmp_path):
    with zipfile.ZipFile(tmp_path / "sizes.xlsx", "w") as workbook:
        workbook.writestr("sheet1.xml", "<worksheet/>")
    with pytest.raises(InputError, match="save its sheet as CSV"):
        load_cases([tmp_path / "sizes.xlsx"], Selection())


def test_the_budget_goes_where_the_time_is(tmp_path):
    text = "M,N,K,count\n512,512,512,1\n512,512,256,800\n8,8,8,1\n"
    large, frequent, tiny = (case.importance for case in load(tmp_path, text).cases)
    assert tiny < large < 0.1 < frequent == 1
    assert {case.importance for case in load(tmp_path, text.replace("800", "1")).cases} == {1}
    fewer = load(tmp_path, text, max_sizes=1)
    assert (rows(fewer)[0][-1], fewer.notices) == (800, ("the options leave out 2 of the 802 calls",))


def test_a_log_past_the_size_limit_is_streamed_even_from_a_pipe(tmp_path):
    def write():
        with (tmp_path / "pipe").open("w") as pipe:
            pipe.writelines(f"{'step ' * 2000}\n" * 100 + f"{ROCBLAS}\n" * (n > 2) for n in range(43))

    only(tmp_path, ROCBLAS)  # Loads the modules.
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=write, daemon=True).start()
    tracemalloc.start()
    try:
        loaded = load_cases([tmp_path / "pipe"], Selection())
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()
    assert loaded.cases[0].calls == 40


_SCRAPS = st.sampled_from([*'[]{}:,;=_x-"#\\\n 0', "-1", "1e99", "9" * 30, "nan", "²", "\0"])


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(text=st.sampled_from(list(LAYER.values())), data=st.data(), scraps=st.lists(_SCRAPS, max_size=3))
def test_damaged_text_gives_cases_or_an_input_error(tmp_path_factory, text, data, scraps):
    folder, start = tmp_path_factory.getbasetemp(), data.draw(st.integers(0, len(text)))
    try:
        loaded = load(folder, text[:start] + "".join(scraps) + text[start + data.draw(st.integers(0, 9)) :])
        outcome = next(case.source for case in (*loaded.cases, *loaded.refused))
    except InputError as error:
        outcome = str(error)
    assert outcome.startswith(str(folder / "suite.json"))


def test_an_entry_that_a_spreadsheet_spelled_as_column_names_is_named(tmp_path):
    entries = "Gemm Tunable Op Float Tn,Tn 9 3 6 Ld 6 6 9\nGemmTunableOp_float_TN,tn_96_32_64_ld_64_64_96\n"
    loaded = load(tmp_path, entries)
    assert rows(loaded) == [("float32", 1, 96, 32, 64, 1)]
    assert ["line 1 is left out" in notice for notice in loaded.notices] == [True]
