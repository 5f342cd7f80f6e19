"""What the keys of bench.json mean, and how a wrong one is reported."""

import json
import math
from dataclasses import astuple

import numpy as np
import pytest
from bench_files import gemm_case, listed, load, suite, tensor

from tilewright.problem.case import AnyData, Cycle, Expectation, Linspace, Metric, Normal, Uniform
from tilewright.problem.errors import InputError
from tilewright.reference.sample import Sample
from tilewright.reference.toolkit import HostToolkit


def only_case(tmp_path, case, **file_keys):
    loaded = load(tmp_path, suite(case, **file_keys))
    assert loaded.notices == ()
    (only,) = loaded.cases
    return only


def test_every_key_of_a_gemm_case(tmp_path):
    case = only_case(
        tmp_path,
        {
            "name": "layer",
            "provenance": {"anything": ["at", "all"]},
            "preset": "model",
            "vars": {"M": 99, "dtype": "f16"},
            "args": {"M": 5},
            "attrs": {"alpha": 0.5, "beta": -2, "transA": 1, "transB": True},
            "inputs": {"a": tensor([3, 5], "FP16"), "b": tensor([7, 3], "half"), "bias": tensor([7], "f16")},
            "outputs": {"y": tensor([5, 7], "float16", dist="empty")},
            "bench": {
                "primary": True,
                "metrics": [
                    {"type": "gflops", "value": 210},
                    {"type": "bandwidth", "value": "(args.M + numel(shapes.y)) * dtypeBytes(args.dtype)"},
                ],
            },
        },
    )
    assert (case.name, case.preset, case.primary, case.alpha, case.beta) == ("layer", "model", True, 0.5, -2)
    assert (case.lowered.m, case.lowered.n, case.lowered.k) == (5, 7, 3)
    assert case.problem.dtype.name == "float16"
    assert case.problem.operands["bias"].strides == (0, 1)
    assert case.metrics == (Metric("gflops", 210), Metric("bandwidth", 80))


@pytest.mark.parametrize(
    ("inputs", "op"),
    [
        ({"a": tensor([2, 3]), "b": tensor([3, 4])}, "Gemm"),
        ({"A": tensor([5, 2, 3]), "B": tensor([3, 4]), "C": tensor([])}, "Gemm"),
        ({"a": tensor([5, 2, 3]), "b": tensor([5, 3, 4])}, "MatMul"),
        ({"a": tensor([2, 3]), "b": tensor([3])}, "MatMul"),
        ({"a": tensor([2, 3], "u8"), "b": tensor([3, 4], "s8")}, "MatMulInteger"),
        ({"input": tensor([2, 3], "int8")}, "Trilu"),
    ],
)
def test_the_operator_is_told_from_the_inputs(tmp_path, inputs, op):
    assert only_case(tmp_path, {"inputs": inputs}).signature.op == op


def test_a_named_operator_wins_and_a_case_may_name_its_own(tmp_path):
    cases = load(tmp_path, suite(gemm_case(), gemm_case("second", op="gemm"), op="ai.onnx.MatMul")).cases
    assert [case.signature.op for case in cases] == ["MatMul", "Gemm"]


@pytest.mark.parametrize(
    ("dtype", "data", "fill"),
    [
        ("f32", {}, AnyData()),
        ("f32", {"dist": "empty"}, AnyData()),
        ("f32", {"seed": 4}, AnyData(4)),
        ("f32", {"dist": "normal", "scale": 0.25, "seed": 7}, Normal(0.25, 0, 7)),
        ("f32", {"dist": "uniform", "min": 2, "max": 3.5}, Uniform(2, 3.5)),
        ("u32", {"dist": "uniform"}, Uniform(0, 2**32 - 1)),
        ("f16", {"dist": "randint", "min": -3, "max": 3}, Uniform(-3, 3, whole=True)),
        ("f32", {"dist": "constant", "value": "-Infinity"}, Cycle((-math.inf,))),
        ("i64", {"data": {"kind": "constant", "value": str(2**63 - 1)}}, Cycle((2**63 - 1,))),
        (
            "f32",
            {"data": {"kind": "values", "values": [[1, 2], [3, "Infinity"]]}},
            Cycle((1, 2, 3, math.inf)),
        ),
        ("bool", {"data": {"kind": "cycle", "values": [True, False, 1]}}, Cycle((1, 0, 1))),
        ("f32", {"data": {"kind": "linspace", "start": -1, "end": 2}}, Linspace(-1, 2)),
    ],
)
def test_tensor_data(tmp_path, dtype, data, fill):
    assert only_case(tmp_path, {"inputs": {"input": tensor([2, 2], dtype, **data)}}).fills == {"a": fill}


def test_nan_as_a_string(tmp_path):
    nan = tensor([1, 1], data={"kind": "values", "values": ["NaN"]})
    assert math.isnan(only_case(tmp_path, {"inputs": {"input": nan}}).fills["a"].values[0])


@pytest.mark.parametrize("k", [0, -1, 2**63 - 1, -(2**63)])
def test_the_diagonal_is_a_value_and_no_part_of_the_problem(tmp_path, k):
    plain = {"inputs": {"input": tensor([3, 4])}}
    shifted = {
        "inputs": {**plain["inputs"], "k": tensor([], "int64", data={"kind": "values", "values": [k]})}
    }
    first, second = load(tmp_path, suite(plain, shifted)).cases
    assert (first.diagonal, second.diagonal) == (0, k)
    assert first.problem == second.problem
    assert first.problem.upper


def test_a_case_replaces_the_files_tunables_key_by_key(tmp_path):
    case = gemm_case(tunableSpace={"TILE": [2], "DEPTH": [1, 2]}, tunables={"DEPTH": 9})
    space = {"TILE": [4, 8], "WIDTH": [32, 64]}
    assert only_case(tmp_path, case, tunableSpace=space).tunables == {
        "TILE": (2,),
        "WIDTH": (32, 64),
        "DEPTH": (9,),
    }


def with_a(**keys):
    return {"inputs": {"a": {**tensor([2, 3]), **keys}, "b": tensor([3, 4])}}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (with_a(dtype="float33"), "inputs.a.dtype: unknown type 'float33'"),
        (with_a(shape=[2, 5]), "inputs: a [2, 5] and b [3, 4] do not multiply"),
        (with_a(shape=[2, -3]), "inputs.a.shape: [2, -3] has a negative size"),
        (with_a(shape=[2, 1.5]), "inputs.a.shape: expected a whole number, found 1.5"),
        (with_a(shape=[2, True]), "inputs.a.shape: expected a number, found true"),
        (with_a(shape="2x3"), 'inputs.a.shape: expected a list, found "2x3"'),
        (with_a(shape=[10**30, 10**30]), "inputs.a.shape: has more elements than the limit"),
        (with_a(shape=None, shap=[2, 3]), "inputs.a.shape: missing; is 'shap' a misspelling of it?"),
        (with_a(dist="linearMod", mod=0), "inputs.a.mod: must be at least 1"),
        ({"outputs": {"y": {"tolerance": -1}}}, "outputs.y.tolerance: a tolerance cannot be negative"),
        ({"outputs": {"y": {"data": {"kind": "values", "values": [1]}}}}, "outputs.y.data.values: has 1 val"),
        (with_a(dist="normal", scale=-1), "inputs.a.scale: a standard deviation cannot be negative"),
        (with_a(dist="uniform", min=2, max=1), "inputs.a.min: 2 is above max"),
        (with_a(dtype="u8", dist="randint", max=256), "inputs.a.max: 256 does not fit uint8"),
        (with_a(data={"kind": "values", "values": [1]}), "inputs.a.data.values: has 1 values, but the shape"),
        (with_a(data={"kind": "cycle", "values": []}), "inputs.a.data.values: a cycle needs at least one"),
        ({"inputs": {"a": tensor([2, 3])}}, "inputs.b: missing"),
        ({"inputs": {**with_a()["inputs"], "bais": tensor([4])}}, "inputs.bais: Gemm has no such input; did"),
        ({"inputs": {**with_a()["inputs"], "A": tensor([2, 3])}}, "inputs.A: names the same input as 'a'"),
        ({"inputs": {"input": tensor([2, 2]), "k": tensor([2], "i64")}}, "inputs.k: expected one integer"),
        ({"attrs": {"transb": 1}}, "attrs.transb: Gemm has no such attribute; did you mean 'transB'?"),
        ({"attrs": {"transB": 2}}, "attrs.transB: expected 0, 1, true or false, found 2"),
        ({"op": "MatMul", "attrs": {"alpha": 2}}, "attrs.alpha: MatMul has no such attribute"),
        ({"op": "Conv"}, 'op: unknown operator "Conv"'),
        ({"outputs": {"y": tensor([4, 2])}}, "outputs.y.shape: is [4, 2], but the inputs give [2, 4]"),
        (
            {"outputs": {"y": tensor([2, 4], "f16")}},
            "outputs.y.dtype: is float16, but the inputs give float32",
        ),
        (
            {"bench": {"metrics": [{"type": "gflops", "value": "args.M"}]}},
            "bench.metrics[0].value: args.M is",
        ),
        ({"tunableSpace": {"TILE": []}}, "tunableSpace.TILE: lists no value"),
    ],
)
def test_an_error_names_the_file_the_case_and_the_key(tmp_path, keys, message):
    with pytest.raises(InputError) as caught:
        load(tmp_path, suite(gemm_case(), gemm_case("second", **keys)))
    assert str(caught.value).startswith(f"{tmp_path / 'suite.json'}: case 'second': {message}")


def test_an_unknown_key_is_reported_once_with_its_nearest_spelling(tmp_path):
    cases = [gemm_case(name, **with_a(dist="normal", scael=2)) for name in ("one", "two", "three")]
    loaded = load(tmp_path, suite(*cases, author="someone"))
    assert loaded.ignored_keys == ("author", "inputs.a.scael")
    assert [notice.partition(": ")[2] for notice in loaded.notices] == [
        "ignored the key 'author'",
        "ignored the key 'inputs.a.scael' in case 'one' and 2 more; did you mean 'scale'?",
    ]


def test_a_duplicate_key_is_an_error(tmp_path):
    text = json.dumps(suite(gemm_case())).replace('"shape": [3, 4]', '"shape": [3, 4], "shape": [3, 5]')
    with pytest.raises(InputError, match=r"case 'first': inputs\.b\.shape: the key appears twice"):
        load(tmp_path, text)


def test_a_duplicate_name_is_reported_and_no_case_is_lost(tmp_path):
    loaded = load(tmp_path, suite(gemm_case("x"), gemm_case("x"), gemm_case("x#2")))
    assert [case.name for case in loaded.cases] == ["x", "x#3", "x#2"]
    assert ["duplicate case name 'x'" in notice for notice in loaded.notices] == [True]


def data_of(tmp_path, dtype, count, **keys):
    case = only_case(tmp_path, {"inputs": {"input": tensor([1, count], dtype, **keys)}})
    return Sample(HostToolkit(), case, random=False).inputs["a"][0]


def test_waves_have_their_steps_scale_and_offset(tmp_path):
    data = {"kind": "fillFloat32", "sinStep": 0.5, "cosStep": 0.25, "scale": 4, "offset": 10}
    waves = [10 + 2 * (math.sin(i / 2) + math.cos(i / 4)) for i in range(50)]
    assert data_of(tmp_path, "f32", 50, data=data) == pytest.approx(waves)


@pytest.mark.parametrize(
    ("dtype", "keys", "values"),
    [
        ("u8", {"dist": "linearMod", "mod": 10, "step": 7, "seed": 3}, [0, 7, 4, 1, 8]),
        ("bool", {"dist": "Linear_Mod", "mod": 2}, [0, 1, 0, 1, 0]),
        ("f64", {"data": {"kind": "linspace", "start": -13, "end": 14}}, range(-13, 15)),
        (
            "f16",
            {"data": {"kind": "cycle", "values": [1, 2], "nanStart": 1, "nanCount": 2}},
            [1, math.nan, math.nan, 2, 1],
        ),
    ],
)
def test_data_that_follows_a_rule(tmp_path, dtype, keys, values):
    np.testing.assert_array_equal(data_of(tmp_path, dtype, len(values), **keys), values)


@pytest.mark.parametrize(
    ("dtype", "keys", "bounds"),
    [
        ("u8", {"dist": "q4pair", "seed": 1}, (0, 255)),
        ("f32", {"dist": "uniform", "offset": 4, "scale": 2}, (2, 6)),
        ("f32", {"dist": "uniform", "offset": 4, "scale": 2, "signed": False}, (4, 6)),
    ],
)
def test_drawn_data_spans_its_range(tmp_path, dtype, keys, bounds):
    data = data_of(tmp_path, dtype, 5000, **keys)
    assert (data.min(), data.max()) == pytest.approx(bounds, abs=0.01)


def test_an_unknown_kind_is_seeded_data_with_one_note(tmp_path):
    cases = [gemm_case(name, **with_a(dist="normall", seed=4)) for name in ("one", "two")]
    loaded = load(tmp_path, suite(*cases))
    assert [case.fills["a"] for case in loaded.cases] == [AnyData(4)] * 2
    assert [notice.partition(": ")[2] for notice in loaded.notices] == [
        "case 'one' and 1 more: inputs.a.dist 'normall' is unknown, so seeded data stands in; "
        "did you mean 'normal'?"
    ]


@pytest.mark.parametrize(
    "data",
    [
        {"kind": "fillFloat32"},
        {"kind": "stripes"},
        {"kind": "cycle", "values": [1], "shuffled": True},
    ],
)
def test_nothing_is_expected_of_data_that_cannot_be_reproduced(tmp_path, data):
    case = {"inputs": {"x": tensor([1, 1], data=data)}, "outputs": {"y": listed([[5]])}}
    loaded = load(tmp_path, suite(case))
    assert loaded.cases[0].expectation is None
    assert "the expected values are not compared, since the data of inputs.x" in loaded.notices[-1]


def test_the_keys_of_a_test_file_and_its_references(tmp_path):
    values = {"kind": "values", "values": {"$ref": "#/fixtureArrays/alias"}}
    case = {
        "skipGpu": {"category": "permanent", "reason": "any"},
        "requires": {"features": ["subgroups"]},
        "tolerance": 0.5,
        "inputs": {"input": {"$ref": "#/tensors/0", "dtype": "f16"}},
        "outputs": {"output": tensor([2, 2], "f16", data=values, relTolerance=0.25, allowNaN=True)},
    }
    arrays = {"a/b c": [1, 2, 0, 4], "alias": {"$ref": "#/fixtureArrays/a~1b%20c"}, "unused": []}
    case = only_case(
        tmp_path, case, fixtureArrays=arrays, usageCase="x", tensors=[tensor([2, 2], data=values)]
    )
    assert (case.signature.a.dtype.name, case.fills) == ("float16", {"a": Cycle((1, 2, 0, 4))})
    assert case.expectation == Expectation(Cycle((1, 2, 0, 4)), (0.5, 0.25))


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        (
            {"$ref": "#/fixtureArrays/ping"},
            "cycle: #/fixtureArrays/ping -> #/fixtureArrays/pong -> #/fixtureArrays/ping",
        ),
        ({"$ref": "#/fixtureArrays/sixx"}, "leads nowhere: there is no 'sixx'; did you mean 'six'?"),
        ({"$ref": "#/fixtureArrays/six/0/deeper"}, "leads nowhere: there is no 'deeper'"),
        ({"$ref": "other.json#/fixtureArrays/six"}, "names no place inside this file"),
        ({"$ref": 5}, "must be text"),
        ({"$ref": "#/fixtureArrays/six", "scale": 2}, "the key 'scale' stands beside a $ref"),
    ],
)
def test_a_bad_reference_is_an_error_at_its_place(tmp_path, reference, message):
    arrays = {
        "six": [1] * 6,
        "ping": {"$ref": "#/fixtureArrays/pong"},
        "pong": {"$ref": "#/fixtureArrays/ping"},
    }
    case = gemm_case(**with_a(data={"kind": "values", "values": reference}))
    with pytest.raises(InputError, match=r"case 'first': inputs\.a\.data\.values: ") as caught:
        load(tmp_path, suite(case, fixtureArrays=arrays))
    assert message in str(caught.value)


def test_a_product_of_wide_integers_is_unsupported_and_the_other_cases_load(tmp_path):
    inputs = {"a": tensor([5, 2, 3], "uint32"), "b": tensor([3, 4], "uint32")}
    wide = {"name": "wide", "inputs": inputs, "outputs": {"y": tensor([5, 2, 4], "uint32")}}
    loaded = load(tmp_path, suite(wide, gemm_case()))
    assert ([(case.name, case.entry) for case in loaded.cases], loaded.notices) == ([("first", 1)], ())
    (refused,) = loaded.refused
    assert astuple(refused)[:7] == ("wide", "MatMul", "uint32", 5, 2, 4, 3)
    assert "uint32" in refused.reason
