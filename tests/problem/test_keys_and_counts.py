from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from tilewright.problem.dtypes import FLOAT16, FLOAT32, dtype_named
from tilewright.problem.errors import InputError
from tilewright.problem.keys import problem_key
from tilewright.problem.lowering import lower
from tilewright.problem.signature import Layout, Signature


def dense(*shape, dtype=FLOAT32):
    return Layout.dense(dtype, shape)


def key(signature):
    return problem_key(lower(signature).problem)


PLAIN = Signature("Gemm", dense(4, 4), dense(4, 4))


def test_whatever_changes_the_kernel_changes_the_key():
    half = dense(4, 4, dtype=FLOAT16)
    signatures = [
        PLAIN,
        Signature("Gemm", half, half),
        *(replace(PLAIN, bias=dense(*shape)) for shape in [(), (4,), (4, 1), (4, 4)]),
        *(replace(PLAIN, **{flag: True}) for flag in ("trans_a", "trans_b", "packed")),
        replace(PLAIN, precision="tf32"),
        replace(PLAIN, a=replace(PLAIN.a, aligned=False)),
        replace(PLAIN, out=Layout(FLOAT32, (4, 4), (8, 1))),
        *(Signature("Trilu", dense(4, 4), upper=upper) for upper in (True, False)),
    ]
    assert len(set(map(key, signatures))) == len(signatures)


def test_two_ways_to_say_one_problem_share_a_key():
    assert key(PLAIN) == key(Signature("MatMul", dense(2, 2, 4), dense(1, 4, 4)))
    assert key(replace(PLAIN, bias=dense(4))) == key(replace(PLAIN, bias=dense(1, 4)))
    assert key(replace(PLAIN, packed=True)) == key(replace(PLAIN, packed=True, trans_b=True))


def test_the_stored_key_does_not_drift():
    operand = '{"aligned":true,"batch_strides":[],"column_stride":1,"dtype":"float32","row_stride":4}'
    assert key(PLAIN) == (
        f'{{"product":{{"a":{operand},"b":{operand},"batch":[],"k":4,"m":4,"n":4,"out":{operand},'
        '"precision":"full"}}'
    )


def test_a_broadcast_operand_is_counted_once():
    problem = lower(Signature("MatMul", dense(2, 3), dense(7, 3, 5), dense(5))).problem
    assert problem.flops == 2 * 7 * 2 * 5 * 3
    assert problem.bytes_moved == 4 * (2 * 3 + 7 * 3 * 5 + 5 + 7 * 2 * 5)


@pytest.mark.parametrize("upper", [True, False])
def test_trilu_reads_only_what_it_keeps(upper):
    for rows, columns, k in product(range(5), range(5), [*range(-6, 7), 2**63, -(2**63)]):
        problem = lower(Signature("Trilu", dense(3, rows, columns), upper=upper)).problem
        kept = (np.triu if upper else np.tril)(np.ones((rows, columns)), max(-9, min(k, 9))).sum()
        assert problem.bytes_moved_at(k) == 4 * 3 * (kept + rows * columns)


def test_type_spellings():
    assert {dtype_named(spelling) for spelling in ("f16", "FP16", "half", " Float16 ")} == {FLOAT16}
    with pytest.raises(InputError, match="unknown type 'f24'"):
        dtype_named("f24")
