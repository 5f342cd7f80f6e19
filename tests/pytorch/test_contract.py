"""The public functions on tensors do what PyTorch's own operators do."""

import io
import math
import subprocess
import sys
from itertools import product

import pytest
import torch
from torch import func
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils._pytree import tree_map_only
from torch.utils.checkpoint import checkpoint

import tilewright as tw


def gemm(**options):
    def reference(a, b, c=0):
        a, b = (
            x.mT if options.get(f"trans_{name}") and x.ndim > 1 else x for name, x in (("a", a), ("b", b))
        )
        return options.get("alpha", 1) * (a @ b) + options.get("beta", 1) * c

    return lambda *tensors: tw.gemm(*tensors, **options), reference


# Ours, PyTorch's, and the shapes of the arguments.
CALLS = {
    "gemm": (*gemm(alpha=0.5, beta=-2.0), [(3, 4), (4, 2), (2,)]),
    "gemm-transposed": (*gemm(trans_a=True, trans_b=True), [(2, 4, 3), (2, 4), (3, 1)]),
    "gemm-vector": (*gemm(trans_a=True, alpha=3), [(4,), (4, 2), ()]),
    "gemm-no-beta": (*gemm(beta=0.0, backend="auto"), [(3, 4), (4, 3), (3, 3)]),
    "matmul-broadcast": (tw.matmul, torch.matmul, [(2, 1, 2, 3), (2, 3, 2)]),
    "matmul-row": (tw.matmul, torch.matmul, [(3,), (2, 3, 3)]),
    "matmul-column": (tw.matmul, torch.matmul, [(2, 3, 3), (3,)]),
    "matmul-dot": (tw.matmul, torch.matmul, [(3,), (3,)]),
    "matmul-square": (lambda x: tw.matmul(x, x), lambda x: x @ x, [(3, 3)]),
    "trilu": (lambda x: tw.trilu(x, 1, upper=False), lambda x: x.tril(1), [(2, 3, 4)]),
    "trilu-held": (lambda x: tw.trilu(x, x.new_ones((), dtype=torch.long)), lambda x: x.triu(1), [(3, 4)]),
    "tensor-factors": (
        lambda a, b, c, alpha, beta: tw.gemm(a, b, c, alpha=alpha, beta=beta),
        lambda a, b, c, alpha, beta: alpha * (a @ b) + beta * c,
        [(3, 4), (4, 2), (2,), (), (1,)],
    ),
}
each_call = pytest.mark.parametrize(("ours", "theirs", "shapes"), CALLS.values(), ids=CALLS)


def tensors(shapes, device, dtype=torch.float64, **options):
    return [torch.randn(shape, dtype=dtype, device=device, **options) for shape in shapes]


def gradients(function, inputs):
    return torch.autograd.grad(function(*inputs).sin().sum(), inputs)


@each_call
def test_derivatives_of_both_modes_and_orders(device, ours, theirs, shapes):
    inputs = tensors(shapes, device, requires_grad=True)
    assert_close(gradients(ours, inputs), gradients(theirs, inputs))
    assert gradcheck(ours, inputs, check_forward_ad=True, check_batched_grad=True, fast_mode=True)
    assert gradgradcheck(ours, inputs, check_fwd_over_rev=True, fast_mode=True)


@each_call
def test_nested_transforms(device, ours, theirs, shapes):
    inputs, every = tensors(shapes, device), tuple(range(len(shapes)))
    for outer, inner in product((func.jacrev, func.jacfwd), repeat=2):
        results = [
            outer(inner(lambda *x, f=f: f(*x).sin().sum(), every), every)(*inputs) for f in (ours, theirs)
        ]
        assert_close(*results)
    assert_close(func.functionalize(ours)(*inputs), theirs(*inputs))


@each_call
@pytest.mark.filterwarnings("error:There is a performance drop")
def test_vmap_over_any_arguments(device, ours, theirs, shapes):
    for axes in product((None, -1), repeat=min(len(shapes), 3)):
        axes = (*axes, 0, None)[: len(shapes)]
        if any(axis is not None for axis in axes):
            sizes = {None: lambda shape: shape, 0: lambda shape: (5, *shape), -1: lambda shape: (*shape, 5)}
            inputs = tensors([sizes[axis](shape) for axis, shape in zip(axes, shapes, strict=True)], device)
            assert_close(func.vmap(ours, axes)(*inputs), func.vmap(theirs, axes)(*inputs))


def test_vmap_over_integers_and_diagonals(device):
    a, b = (torch.randint(100, shape, dtype=torch.uint8, device=device) for shape in ((5, 3, 4), (4, 2)))
    zeros = torch.randint(100, (5, 3), dtype=torch.uint8, device=device)
    expected = ((a.double() - zeros[..., None]) @ (b.double() - 7)).int()
    assert_close(func.vmap(lambda a, zero: tw.matmul_integer(a, b, zero, 7))(a, zeros), expected)
    packed = tw.pack(b)
    assert_close(func.vmap(lambda a, zero: tw.matmul_integer(a, packed, zero, 7))(a, zeros), expected)
    diagonals = torch.arange(-2, 3, device=device)
    assert_close(func.vmap(tw.trilu)(a, diagonals), torch.stack([x.triu(k - 2) for k, x in enumerate(a)]))


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


TRACERS = {
    "make_fx": lambda f, inputs: make_fx(lambda *x: f(*x))(*inputs),
    "make_fx-symbolic": lambda f, inputs: make_fx(lambda *x: f(*x), tracing_mode="symbolic")(*inputs),
    "export": lambda f, inputs: torch.export.export(Calling(f), tuple(inputs)).module(),
    "export-strict": lambda f, inputs: torch.export.export(Calling(f), tuple(inputs), strict=True).module(),
    "compile": lambda f, inputs: torch.compile(Calling(f), backend="aot_eager", fullgraph=True),
    "jit": lambda f, inputs: torch.jit.trace(Calling(f), tuple(inputs)),
}


@pytest.mark.parametrize("tracer", TRACERS)
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
def test_a_trace_computes_from_new_inputs(device, tracer):
    if tracer == "jit" and not hasattr(torch.jit, "trace"):
        pytest.skip("this torch has no torch.jit.trace")
    for name in ("gemm", "gemm-no-beta", "matmul-broadcast", "trilu", "trilu-held", "tensor-factors"):
        torch._dynamo.reset()
        ours, theirs, shapes = CALLS[name]
        traced, inputs = TRACERS[tracer](ours, tensors(shapes, device)), tensors(shapes, device)
        assert_close(traced(*inputs), theirs(*inputs))
        inputs = tensors(shapes, device, requires_grad=True)
        assert_close(gradients(traced, inputs), gradients(theirs, inputs))


def test_compile_takes_numbers_packed_weights_and_out_in_one_graph(device):
    def everything(x, packed, a, b, out):
        tw.trilu(x, 10**30, upper=False, out=out)
        return tw.gemm(x, packed, 2.0, alpha=3), tw.matmul_integer(a, b, 3, [1, 2])

    torch._dynamo.reset()
    fast = torch.compile(everything, backend="aot_eager", fullgraph=True)
    a, b = (torch.randint(100, shape, dtype=torch.int8, device=device) for shape in ((3, 4), (4, 2)))
    for rows in (3, 3, 7, 5):
        x, weight, out = tensors([(rows, 4), (4, 20), (rows, 4)], device, torch.float32)
        integers = ((a.cpu().int() - 3) @ (b.cpu().int() - torch.tensor([1, 2]).int())).to(device)
        assert_close(fast(x, tw.pack(weight), a, b, out), (3 * x @ weight + 2, integers))
        assert_close(out, x)


def test_the_first_use_may_be_inside_a_compiled_function():
    program = """
import torch, tilewright as tw
x = torch.randn(3, 3)
y = torch.compile(lambda x: tw.matmul(x, x), backend="eager", fullgraph=True)(x)
torch.testing.assert_close(y, x @ x)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_saved_program_loads(device):
    ours, theirs, shapes = CALLS["gemm"]
    inputs, file = tensors(shapes, device), io.BytesIO()
    torch.export.save(torch.export.export(Calling(ours), tuple(inputs)), file)
    assert_close(torch.export.load(file).module()(*inputs), theirs(*inputs))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("shape", [(40, 21), (2, 40, 3), (40,)], ids=str)
def test_a_gradient_passes_a_packed_weight(device, dtype, shape):
    (weight,), (x,) = tensors([shape], device, dtype), tensors([(5, 40)], device, dtype, requires_grad=True)
    packed, tolerance = tw.pack(weight), {"atol": 0.05, "rtol": 0.02} if dtype == torch.bfloat16 else {}
    results = [torch.autograd.grad(y.sum(), x) for y in (tw.matmul(x, packed), x @ weight)]
    assert_close(*results, **tolerance)
    assert_close(
        func.vmap(lambda row: tw.matmul(row, packed))(x), func.vmap(lambda row: row @ weight)(x), **tolerance
    )


def test_a_factor_of_zero_has_its_gradient_and_hides_nans(device):
    a, b = tensors([(3, 4), (4, 2)], device)
    alpha = torch.zeros((), dtype=torch.float64, device=device, requires_grad=True)
    assert_close(torch.autograd.grad(tw.gemm(a, b, alpha=alpha).sum(), alpha)[0], (a @ b).sum())
    assert not tw.gemm(a * math.nan, b, alpha=alpha).any()


def test_checkpointing_and_changes_to_what_no_gradient_reads(device):
    x, weight = tensors([(3, 3), (3, 3)], device)
    weight.requires_grad_()
    expected = gradients(lambda w: x @ w, [weight])
    assert_close(gradients(lambda w: checkpoint(tw.matmul, x, w, use_reentrant=False), [weight]), expected)
    changed = weight * 1
    y = tw.matmul(x, changed)
    changed.zero_()
    assert_close(torch.autograd.grad(y.mul_(1).sin().sum(), weight), expected)


def test_autocast(device):
    a, b, c = inputs = tensors([(3, 8), (8, 2), (2,)], device, torch.float32, requires_grad=True)
    out = torch.empty(3, 2, device=device)
    with torch.autocast(device, torch.bfloat16):
        assert_close(tw.matmul(a, b), a @ b)
        assert_close(tw.matmul(a.bfloat16(), b.detach()), a @ b)
        assert_close(tw.gemm(a, b, c, beta=torch.ones(())), torch.addmm(c, a, b))
        assert_close(
            gradients(tw.gemm, inputs), gradients(lambda a, b, c: c.addmm(a, b), inputs), atol=0.03, rtol=0.03
        )
        assert_close(tw.matmul(a.double(), b.double()), a.double() @ b.double())
        assert_close(tw.trilu(a), a.triu())
        with torch.no_grad():
            tw.matmul(a, b, out=out)
    assert_close(out, a @ b)


def test_out_counts_as_a_change_and_refuses_gradients(device):
    x, other = tensors([(3, 3), (3, 3)], device)
    x.requires_grad_()
    for write in (tw.trilu, lambda y, out: tw.matmul(y, y, out=out), lambda y, out: tw.trilu(out, out=out)):
        for _ in range(2):
            saved = other.clone()
            product = x * saved
            write(other, out=saved)
            with pytest.raises(RuntimeError, match="modified by an inplace operation"):
                product.sum().backward()
    for function in (tw.matmul, torch.matmul):
        with pytest.raises(RuntimeError, match="arguments don't support automatic differentiation"):
            function(x, x, out=other)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(other.clone(), other.clone())
        tw.trilu(other, out=dual)
        assert not forward_ad.unpack_dual(dual).tangent.any()


@pytest.mark.parametrize("backend", [None, "cpu"])
def test_storage_stays_resizable_and_is_refused_once_freed(device, backend):
    a, b, out = tensors([(3, 4), (4, 4), (3, 4)], device, torch.bfloat16)
    results = [
        tw.matmul(a, b, backend=backend),
        tw.matmul(a, tw.pack(b)),
        tw.trilu(a, out=out, backend=backend),
    ]
    assert all(x.untyped_storage().resizable() for x in (a, b, *results))
    view = b[2:]
    tw.trilu(view, backend=backend)
    b.untyped_storage().resize_(0)
    for call in (
        lambda: tw.matmul(a, b, backend=backend),
        lambda: tw.trilu(view, backend=backend),
        lambda: tw.pack(b),
    ):
        with pytest.raises(RuntimeError, match="storage was freed"):
            call()


@pytest.mark.parametrize("shrunk", range(4))
@pytest.mark.parametrize("view", [lambda x: x[4:], lambda x: x[::2].T], ids=["dense", "strided"])
def test_a_repeated_call_refuses_a_storage_that_has_shrunk(device, view, shrunk):
    *factors, out = views = [view(x) for x in tensors([(8, 4)] * 4, device, torch.float32)]
    tw.gemm(*factors, out=out)
    own = views[shrunk]
    needed = (own[-1, -1].storage_offset() + 1) * own.itemsize
    own.untyped_storage().resize_(needed)
    torch.testing.assert_close(tw.gemm(*factors, out=out), torch.addmm(factors[2], *factors[:2]))
    own.untyped_storage().resize_(needed - 1)
    with pytest.raises(RuntimeError, match="too small"):
        tw.gemm(*factors, out=out)


class Doubled(torch.Tensor):
    """A wrapper subclass, which stands for twice what it holds, and knows only PyTorch's operators."""

    def __new__(cls, half):
        tensor = torch.Tensor._make_wrapper_subclass(cls, half.shape, dtype=half.dtype, device=half.device)
        tensor.half_of_it = half
        return tensor

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        assert function.namespace == "aten"
        return function(*tree_map_only(cls, lambda x: 2 * x.half_of_it, args), **kwargs or {})


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_wrapper_subclass_gives_its_own_answer(device, mode):
    with mode():
        a, b, c = tensors([(3, 4), (2, 4), (2,)], device)
        tw.gemm(a, b, c, trans_b=True)
        assert_close(tw.gemm(a, Doubled(b), c, trans_b=True, beta=3), 2 * a @ b.T + 3 * c)
        assert_close(tw.trilu(Doubled(a), 1), 2 * a.triu(1))
    assert_close(torch.ops.tilewright.matmul(Doubled(a.clone()), b.T.clone()), 2 * a @ b.T)
    with pytest.raises(tw.InputError, match="b is a Doubled with no plain memory"):
        tw.pack(Doubled(b))


def test_a_plain_subclass_and_a_default_device_are_kept(device):
    class Tagged(torch.Tensor):
        pass

    (x,) = tensors([(3, 3)], device)
    assert type(tw.matmul(x.as_subclass(Tagged), x)) is Tagged
    with torch.device("meta"):
        y = tw.gemm(x, x, 1.0)
    assert_close(y, x @ x + 1)


def test_a_distributed_tensor():
    program = """
import torch, torch.distributed as dist, tilewright as tw
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
from torch.testing._internal.distributed.fake_pg import FakeStore
dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=1)
x = torch.randn(4, 4)
shared = distribute_tensor(x, init_device_mesh("cpu", (1,)), [Shard(0)], src_data_rank=None)
copied = distribute_tensor(x, shared.device_mesh, src_data_rank=None)
torch.testing.assert_close(tw.matmul(shared, copied).to_local(), x @ x)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_plain_tensors_pass_no_op(device, monkeypatch):
    from tilewright.dispatch.torch import routing

    monkeypatch.delattr(routing, "through_ops")
    x, weight = torch.randn(3, 3, device=device), torch.nn.Parameter(torch.randn(3, 3, device=device))
    assert_close(tw.matmul(x, x), x @ x)
    with torch.no_grad():
        assert_close(tw.gemm(x, weight), x @ weight)
