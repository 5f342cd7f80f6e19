"""The custom ops."""

import pytest
import torch

import tilewright.torch  # noqa: F401

OPS = torch.ops.tilewright


def floats(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


A8, B8 = (floats(3, 4) * 20).abs().to(torch.uint8), (floats(4, 5) * 20).to(torch.int8)
ZERO = torch.tensor(7, dtype=torch.uint8)
CALLS = {
    "gemm": (
        (floats(4, 3), floats(5, 4), floats(5)),
        {"alpha": 0.5, "trans_a": True, "trans_b": True},
        lambda a, b, c: 0.5 * a.T @ b.T + c,
    ),
    "gemm-vector": ((floats(4), floats(4, 5)), {}, torch.matmul),
    "matmul": ((floats(2, 1, 3, 4), floats(6, 4, 5)), {}, torch.matmul),
    "matmul-vector": ((floats(2, 3, 4), floats(4)), {}, torch.matmul),
    "matmul-empty": ((floats(0, 4), floats(4, 5)), {}, torch.matmul),
    "matmul_integer": ((A8, B8, ZERO), {}, lambda a, b, zero: (a.int() - zero) @ b.int()),
    "trilu": ((floats(2, 5, 4).mT, 1), {"upper": False}, torch.tril),
}


@pytest.mark.parametrize("name", CALLS)
def test_an_op_is_right_and_passes_pytorchs_checks(device, name):
    given, options, reference = CALLS[name]
    expected = reference(*given).to(device)
    arguments = [
        x.detach().to(device).requires_grad_(x.is_floating_point()) if torch.is_tensor(x) else x
        for x in given
    ]
    op = getattr(OPS, name.partition("-")[0])
    torch.testing.assert_close(op(*arguments, **options), expected)
    torch.library.opcheck(op.default, arguments, options)


def test_a_fake_refuses_shapes_that_do_not_multiply():
    with pytest.raises(RuntimeError, match="a has K=4, and b has K=5"):
        OPS.matmul(torch.empty(3, 4, device="meta"), torch.empty(5, 6, device="meta"))


def test_an_op_exports_with_a_symbolic_size():
    class Square(torch.nn.Module):
        def forward(self, x):
            return OPS.trilu(OPS.gemm(x, x, trans_b=True))

    program = torch.export.export(Square(), (floats(3, 4),), dynamic_shapes=({0: torch.export.Dim("rows")},))
    x = floats(7, 4)
    torch.testing.assert_close(program.module()(x), (x @ x.T).triu())
