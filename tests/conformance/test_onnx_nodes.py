"""ONNX's own node tests for the four operators."""

from importlib import import_module

import numpy as np
import pytest
from onnx.backend.test.case import node as node_tests
from onnx.helper import get_attribute_value

FUNCTIONS = {"Gemm": "gemm", "MatMul": "matmul", "MatMulInteger": "matmul_integer", "Trilu": "trilu"}
KEYWORDS = {"transA": "trans_a", "transB": "trans_b"}


def collect():
    # Importing a module registers its tests. `collect_testcases` would import every operator's.
    for op in FUNCTIONS:
        import_module(f"{node_tests.__name__}.{op.lower()}")
    return [test for test in node_tests._NodeTestCases if test.model.graph.node[0].op_type in FUNCTIONS]


TESTS = collect()


def test_each_operator_has_node_tests():
    assert {test.model.graph.node[0].op_type for test in TESTS} == set(FUNCTIONS)


@pytest.mark.parametrize("test", TESTS, ids=lambda test: test.name.removeprefix("test_"))
def test_node(target, test):
    (node,) = test.model.graph.node
    options = {KEYWORDS.get(a.name, a.name): get_attribute_value(a) for a in node.attribute}
    ((inputs, (expected,)),) = test.data_sets
    result = target.call(FUNCTIONS[node.op_type], *map(np.asarray, inputs), **options)
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(result, expected, rtol=test.rtol, atol=test.atol)
    else:
        np.testing.assert_array_equal(result, expected)
