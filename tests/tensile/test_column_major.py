"""Every back end against the format's own definition, on flat buffers that are laid out here."""

from itertools import product

import numpy as np
import pytest
from conformance.target import Target
from numpy.lib.stride_tricks import as_strided
from tensile_files import config, group, load, problem

from tilewright import UnsupportedError
from tilewright.backends import BACKEND_NAMES
from tilewright.dispatch.arrays import as_numpy
from tilewright.dispatch.dispatcher import Dispatcher
from tilewright.measure.calls import bind
from tilewright.reference.sample import scalars_of

M, N, BATCH, K = 9, 14, 2, 11
LDD, LDC, LDA, LDB = 12, 10, 15, 17
UNTOUCHED = 77


@pytest.fixture(params=sorted(BACKEND_NAMES))
def target(request):
    try:
        return Target(request.param)
    except UnsupportedError as error:
        pytest.skip(str(error))


def by_definition(a, b, c, transpose_a, transpose_b, one_b):
    """D = 2·op(A)·op(B) − C, where element (i, j) of a matrix lies at i + j·ld."""
    d = np.full(BATCH * LDD * N, UNTOUCHED, np.int64)
    for batch, i, j in product(range(BATCH), range(M), range(N)):
        first_a = batch * LDA * (M if transpose_a else K)
        first_b = 0 if one_b else batch * LDB * (K if transpose_b else N)
        total = sum(
            int(a[first_a + (k + i * LDA if transpose_a else i + k * LDA)])
            * int(b[first_b + (j + k * LDB if transpose_b else k + j * LDB)])
            for k in range(K)
        )
        d[batch * LDD * N + i + j * LDD] = 2 * total - int(c[batch * LDC * N + i + j * LDC])
    return d


def view(flat, layout):
    if isinstance(flat, np.ndarray):
        return as_strided(flat, layout.shape, [stride * flat.itemsize for stride in layout.strides])
    return flat.as_strided(layout.shape, layout.strides)


@pytest.mark.parametrize(
    ("transpose_a", "transpose_b", "data", "destination", "one_b"),
    [
        *((*transposes, "s", "s", False) for transposes in product((False, True), repeat=2)),
        (False, True, "h", "s", True),
        (True, False, "i8", "i", False),
    ],
)
def test_padded_column_major_operands(tmp_path, target, transpose_a, transpose_b, data, destination, one_b):
    kernel = {"ThreadTile": [[3, 2]], "WorkGroup": [[2, 4, 1]], "DepthU": [4], "FractionalLoad": [1]}
    keys = {
        "TransposeA": transpose_a,
        "TransposeB": transpose_b,
        "DataType": data,
        "DestDataType": destination,
    }
    document = config(
        problem(group((M, N, BATCH, K, LDD, LDC, LDA, LDB), **kernel), **keys),
        DataInitTypeBeta=17,
        ClientArgs="--stride_b 0" * one_b,
    )
    (case,) = load(tmp_path, document).cases
    signature, generator = case.signature, np.random.default_rng(0)
    given, result = signature.a.dtype.name, signature.out.dtype.name
    a, b, c = (generator.integers(-5, 6, 600).astype(dtype) for dtype in (given, given, result))
    d = target.native(np.full(BATCH * LDD * N, UNTOUCHED, result))

    flats = {"a": b, "b": a, "bias": c}
    inputs = {role: view(target.native(flats[role]), layout) for role, layout in signature.inputs.items()}
    offer = target.backend.input_space(case, target.device).offer
    assert (offer is not None) == (target.name == "webgpu")
    dispatcher = Dispatcher(offer and offer.ranked[0], target.device)
    bind(dispatcher, signature, inputs, view(d, signature.out), scalars_of(case))()
    np.testing.assert_array_equal(as_numpy(d), by_definition(a, b, c, transpose_a, transpose_b, one_b))
