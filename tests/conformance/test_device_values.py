"""Run-time values that live on the device, streams, and graphs."""

import numpy as np
import pytest
from conformance.target import data, equal_to, near_product

import tilewright as tw
from tilewright.dispatch.arrays import as_numpy

pytestmark = pytest.mark.in_process
on_cuda = pytest.mark.parametrize("target", ["cuda"], indirect=True)


@pytest.fixture
def torch(target):
    if target.device.emulated:
        pytest.skip("needs a GPU")
    return pytest.importorskip("torch")


def captured(torch, call):
    """The graph of a call, and the tensor that it writes. Capture fails if the call waits for the device."""
    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = call()
    return graph, result


@pytest.mark.parametrize(
    ("dtype", "scalar_type"), [("float32", "float32"), ("float16", "float16"), ("float64", "int64")]
)
def test_alpha_and_beta_as_arrays(target, dtype, scalar_type):
    a, b, c = data(dtype, 5, 9), data(dtype, 9, 7), data(dtype, 7)
    for alpha, beta, bias in ((2, -3, c), (-1, 0, np.full_like(c, np.nan))):
        values = {"alpha": np.array(alpha, scalar_type), "beta": np.array([beta], scalar_type)}
        result = target.call("gemm", a, b, bias, **{name: target.native(x) for name, x in values.items()})
        near_product(a, b, c, alpha, beta)(result)


@pytest.mark.parametrize("dtype", ["int32", "int64", "uint8", "uint64"])
def test_the_diagonal_as_an_array(target, dtype):
    x, limits = data("float32", 6, 7), np.iinfo(dtype)
    for k in (2, limits.min, limits.max):
        equal_to(np.triu(x, min(max(k, -9), 9)))(target.call("trilu", x, np.array(k, dtype)))


@on_cuda
@pytest.mark.parametrize(("m", "n", "k"), [(2, 72, 1040), (136, 200, 520)])
def test_a_graph_of_gemm_follows_its_inputs(target, torch, m, n, k):
    a, b, c = data("float32", m, k), data("float32", k, n), data("float32", n)
    hard = a * np.float32(1e-20)
    hard[1, 3] = np.inf
    held, alpha, beta = target.native(a), target.native(np.float32([1])), target.native(np.float32([1]))
    for _, call in target.kernels("gemm", held, b, c, alpha=alpha, beta=beta):
        graph, result = captured(torch, call)
        for values, factor in ((a, 2.0), (hard, -0.5), (a, 1.0)):
            held.copy_(target.native(values))
            alpha.fill_(factor)
            beta.fill_(factor + 0.5)
            graph.replay()
            near_product(values, b, c, factor, factor + 0.5)(as_numpy(result))


@on_cuda
def test_a_graph_with_python_zero_points(target, torch):
    a, b = data("uint8", 40, 144), data("int8", 144, 80)
    operands = target.native(a), target.native(b)
    graph, result = captured(torch, lambda: tw.matmul_integer(*operands, 131, -5))
    graph.replay()
    equal_to((a.astype(np.int32) - 131) @ (b.astype(np.int32) + 5))(as_numpy(result))


@on_cuda
def test_a_graph_of_trilu_follows_its_diagonal(target, torch):
    x, k = data("float32", 6, 7), target.native(np.array(0, np.int64))
    held = target.native(x)
    graph, result = captured(torch, lambda: tw.trilu(held, k))
    for diagonal in (-2, 3):
        k.fill_(diagonal)
        graph.replay()
        equal_to(np.triu(x, diagonal))(as_numpy(result))


@on_cuda
def test_a_call_runs_on_the_current_stream(target, torch):
    x = target.native(np.zeros((6, 7), np.float32))
    tw.trilu(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)  # A launch on any other stream would overtake the fill.
        x.fill_(1)
        equal_to(np.triu(np.ones((6, 7), np.float32)))(as_numpy(tw.trilu(x)))


@on_cuda
def test_operands_on_different_devices_are_refused(target, torch):
    host = data("float32", 4, 4)
    on_gpu = target.native(host)
    with pytest.raises(tw.InputError, match="a is on cuda:0, but b is on the host"):
        tw.matmul(on_gpu, host)
    with pytest.raises(tw.InputError, match="x is on the host, but out is on cuda:0"):
        tw.trilu(host, out=on_gpu)
    with pytest.raises(tw.InputError, match="b was packed for cpu"):
        tw.matmul(on_gpu, tw.pack(host))
