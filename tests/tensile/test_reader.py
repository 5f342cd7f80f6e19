"""Problems, sizes and keys."""

import pytest
from tensile_files import config, group, load, problem, saved, sizes_of

from tilewright import InputError
from tilewright.formats.loading import load_cases
from tilewright.formats.selection import Selection
from tilewright.problem.case import Cycle
from tilewright.tuning.results import describe

SIZE = (8, 12, 2, 16)


def only_case(tmp_path, size=SIZE, parameters=None, **keys):
    (case,) = load(tmp_path, config(problem(group(size), **keys), **parameters or {})).cases
    return case


@pytest.mark.parametrize(
    ("item", "values"),
    [
        ([5], [5]),
        ([4, 14], [4, 8, 12]),
        ([3, 5, 13], [3, 8, 13]),
        ([32, 32, 32, 400], [32, 64, 128, 224, 352]),
        ([8, 32, 0, 75], [8, 40, 72]),
        ([7, 0, 7], [7]),
        ([0], [0]),
    ],
)
def test_every_form_of_a_range(tmp_path, item, values):
    loaded = load(tmp_path, config(problem(group({"Range": [item, [2], [1], [3]]}))))
    assert sizes_of(loaded) == [(m, 2, 1, 3) for m in values]


@pytest.mark.parametrize(
    ("items", "batched", "sizes"),
    [
        ([[2, 4], 0, [1, 2], 1], True, [(2, 2, 1, 2), (2, 2, 2, 2), (4, 4, 1, 4), (4, 4, 2, 4)]),
        ([[3, 6], [5]], False, [(3, 5, 1, 3), (6, 5, 1, 6)]),
        ([2, [5], [7]], False, [(7, 5, 1, 7)]),
    ],
)
def test_bare_and_missing_items_copy_an_index(tmp_path, items, batched, sizes):
    assert sizes_of(load(tmp_path, config(problem(group({"Range": items}), Batched=batched)))) == sizes


def test_extra_items_are_leading_dimensions_and_are_raised_when_too_small(tmp_path):
    exact = only_case(tmp_path, (*SIZE, 10, 11, 3, 20))
    ranged = only_case(tmp_path, {"Range": [*([n] for n in SIZE), [10], [11], [0], [20]]})
    assert exact.name == ranged.name == "sgemm_NT_8x12x2x16_ld10-11-8-20"
    signature = exact.signature
    assert signature == ranged.signature
    assert [x.strides for x in (signature.out, signature.bias, signature.b, signature.a)] == [
        *((120, 10, 1), (132, 11, 1), (128, 8, 1), (320, 20, 1))
    ]


def test_strides_by_name_by_client_argument_and_by_problem_type(tmp_path):
    named = {"Exact": {"sizes": list(SIZE), "stridesA": [-1, 64, 8], "stridesD": [2, -1, -1]}}
    signature = only_case(tmp_path, named).signature
    assert (signature.b.strides, signature.out.strides) == ((8, 64, 1), (192, 16, 2))
    assert only_case(tmp_path, parameters={"ClientArgs": "--stride_b 0"}).signature.a.strides == (0, 12, 1)
    assert only_case(tmp_path, SetConstStrideA=[[2, 0]]).signature.b.strides == (0, 8, 1)


def test_defaults_and_sizes_as_the_file_names_them(tmp_path):
    case = only_case(tmp_path)
    row = describe(case)
    assert (row.op, row.batch, row.m, row.n, row.k, case.origin.transposes) == ("Gemm", 2, 8, 12, 16, (0, 1))
    assert (case.alpha, case.beta, case.fills) == (2, 2, {})


def test_data_initialisation(tmp_path):
    given = {"DataInitTypeAB": 1, "DataInitTypeB": 2, "DataInitTypeC": 0, "DataInitTypeAlpha": 17}
    case = only_case(tmp_path, parameters=given)
    assert (case.alpha, case.fills) == (-1, {"b": Cycle((1,)), "a": Cycle((2,)), "bias": Cycle((0,))})
    assert only_case(tmp_path, parameters={"DataInitTypeBeta": 0}).signature.bias is None
    assert only_case(tmp_path, UseBeta=False).signature.bias is None


@pytest.mark.parametrize(
    ("data", "destination", "types", "k"),
    [
        ("S", None, ("float32", "float32"), 16),
        ("d", "D", ("float64", "float64"), 16),
        ("h", None, ("float16", "float16"), 16),
        ("H", "s", ("float16", "float32"), 16),
        ("B", "b", ("bfloat16", "bfloat16"), 16),
        ("I8", "I", ("int8", "int32"), 16),
        ("4xi8", "i", ("int8", "int32"), 64),
    ],
)
def test_types(tmp_path, data, destination, types, k):
    case = only_case(tmp_path, DataType=data, DestDataType=destination)
    assert (case.problem.dtype.name, case.problem.out.dtype.name) == types
    assert (case.problem.k, describe(case).k) == (k, 16)


@pytest.mark.parametrize(
    ("keys", "types"),
    [
        ({"DataType": "F8"}, ("float8_e4m3fn", "float8_e4m3fn", "float8_e4m3fn")),
        ({"DataType": "B8N", "DestDataType": "h"}, ("float8_e5m2fnuz", "float8_e5m2fnuz", "float16")),
        ({"DataType": "F8B8", "DestDataType": "s"}, ("float8_e4m3fn", "float8_e5m2", "float32")),
        ({"DataType": "h", "DataTypeB": "f8"}, ("float16", "float8_e4m3fn", "float16")),
    ],
)
def test_8_bit_floats_keep_their_sides(tmp_path, keys, types):
    (case,) = load(tmp_path, config(problem(group(SIZE), **keys))).cases
    assert tuple(x.dtype.name for x in (case.problem.b, case.problem.a, case.problem.out)) == types


def test_what_is_unsupported_is_named_and_the_rest_loads(tmp_path):
    kinds = [
        {"DataType": "c", "UseBias": 1},
        {"DataType": "X"},
        {"OperationType": "TensorContraction"},
        {"Sparse": 1},
    ]
    loaded = load(tmp_path, config(*(problem(group(SIZE), **keys) for keys in kinds), problem(group(SIZE))))
    assert len(loaded.cases) == 1
    reasons = " ".join(case.reason for case in loaded.refused)
    assert all(word in reasons for word in ("complex", "xfloat32", "TensorContraction", "Sparse"))
    assert len({case.name for case in (*loaded.cases, *loaded.refused)}) == 5


def test_groups_that_list_one_size_compete_on_it(tmp_path):
    groups = group(SIZE, (4, 4, 1, 4), DepthU=[16]), group(SIZE, DepthU=[16, 32])
    cases = load(tmp_path, config(problem(*groups))).cases
    assert [[dict(each)["depth"] for each in case.tilings.every()] for case in cases] == [[16, 32], [16]]


def test_every_key_is_sorted(tmp_path):
    document = config(
        problem(group(SIZE, DepthU=[16], StaggerU=[0], ThredTile=[[4, 4]]), Bached=True),
        KernelTime=True,
        numWarmups=1,
    )
    loaded = load(tmp_path, document)
    keys = {key.name: (key.kind, key.nearest) for key in loaded.keys}
    assert keys["DepthU"] == keys["DataType"] == ("honoured", None)
    assert keys["StaggerU"] == keys["KernelTime"] == ("no_counterpart", None)
    assert {name: near for name, (kind, near) in keys.items() if kind == "unknown"} == {
        **{"ThredTile": "ThreadTile", "Bached": "Batched", "numWarmups": "NumWarmups"}
    }
    assert set(loaded.ignored_keys) == {"StaggerU", "KernelTime", "ThredTile", "Bached", "numWarmups"}


def test_the_alternate_format_takes_its_sizes_from_a_second_input(tmp_path):
    flat = saved(tmp_path, {"ProblemType": problem()[0], "ForkParameters": [{"DepthU": [16, 32]}]})
    sizes = saved(tmp_path, [{"Exact": list(SIZE)}, {"Range": [[4, 8], 0, [1], [4]]}], "sizes.yaml")
    for inputs in ([flat, sizes], [sizes, flat]):
        assert sizes_of(load_cases(inputs, Selection())) == [SIZE, (4, 4, 1, 4), (8, 8, 1, 4)]
    alone = load_cases([flat], Selection())
    assert (alone.cases, alone.spaces[0].permutations) == ((), 2)
    assert "give its size list" in alone.notices[0]
    with pytest.raises(InputError, match="is a size list"):
        load_cases([sizes], Selection())


def test_a_huge_range_is_counted_and_sampled(tmp_path):
    document = config(problem(group({"Range": [[1, 10**6], [1, 10**6], [1], [8, 1, 1, 10**9]]})))
    loaded = load(tmp_path, document, max_sizes=50)
    assert len(loaded.cases) + loaded.sizes_left_out == 10**12 * 44721
    assert (len(loaded.cases), sizes_of(loaded)[0]) == (50, (1, 1, 1, 8))


def test_a_size_outside_the_sample_can_be_chosen_by_name(tmp_path):
    document = config(problem(group({"Range": [[1, 40], [1, 40], [1], [8]]})))
    assert sizes_of(load(tmp_path, document, max_sizes=1)) == [(1, 1, 1, 8)]
    assert sizes_of(load(tmp_path, document, max_sizes=3, case=("*_17x23x*",))) == [(17, 23, 1, 8)]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (problem(group((8, 8))), r"group 1: .*Exact \(size 1\): expected \[M, N, batch, K\]"),
        (problem(group(SIZE), Batched=False), "since Batched is not set"),
        (problem(group((8, -8, 1, 8))), "never negative"),
        (problem(group((8, 8.5, 1, 8))), "expected a whole number, found 8.5"),
        (problem(group({"Range": [[1, 0, 9]]})), "never reach its end"),
        (problem(group({"Range": [128, 128, 1, 128]})), r"a size is \[128\]"),
        (problem(group({"Range": [1, 0]})), "copy each other"),
        (problem(group({"Exact": {"sizes": list(SIZE), "stridesD": [1, 4]}})), "at one address"),
        (problem(group(SIZE, ThreadTile=[[4, 4, 4]])), "ForkParameters: ThreadTile: expected 2 numbers"),
        (problem(group(SIZE, EdgeType=["ShiftPointer"])), "did you mean 'ShiftPtr'"),
        (problem(group(SIZE, DepthU=[])), "DepthU: lists no value"),
        (problem(group(SIZE), DataType="q"), "DataType: unknown type"),
        (problem(group(SIZE), DataType=None), "DataType is missing"),
        (problem(group(SIZE), TransposeA="maybe"), "TransposeA: expected"),
        (3, "expected a list of a ProblemType and its groups"),
    ],
)
def test_faults_are_named_with_their_place(tmp_path, entry, message):
    with pytest.raises(InputError, match=rf"config\.yaml: .*{message}"):
        load(tmp_path, config(entry))


def test_the_reference_config(shared):
    loaded = load_cases([shared / "inputs/clean/resnet50.tensile.yaml"], Selection())
    assert sizes_of(loaded) == [(192, 1024, 64, 256), (196, 1024, 64, 256)]
    # Three thread tiles have an odd side, and so one read width; the other five have two.
    assert (loaded.spaces[0].permutations, loaded.spaces[0].distinct) == (4608, (3 + 5 * 2) * 2 * 4 * 3 * 3)


def test_every_public_config_loads(shared):
    folder = shared / "inputs/public/tensile"
    sizes = folder / "altformat_sizeList-example.yaml"
    paths = sorted(set(folder.glob("*.yaml")) - {sizes})
    assert paths
    for path in paths:
        loaded = load_cases([path, *[sizes] * path.name.startswith("altformat")], Selection())
        assert all(case.problem.flops for case in loaded.cases)
        assert (bool(loaded.cases), loaded.refused) == (True, ())
        assert {key.name for key in loaded.keys if key.kind == "unknown"} <= {"numWarmups"}
