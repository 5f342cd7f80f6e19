"""Quantised operands keep to PyTorch's rules, and one call quantises a model."""

import copy
import io

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import tilewright as tw
import tilewright.torch


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    torch._dynamo.reset()


def floats_of(blocks, scales, zero_points, k):
    """K×N, from 4 bits in blocks of 32."""

    def nibbles(x):
        return torch.stack([x % 16, x // 16], -1).flatten(-2).float()

    zeros = nibbles(zero_points)[:, : scales.shape[1], None]
    return ((nibbles(blocks) - zeros) * scales.float()[..., None]).flatten(1)[:, :k].T


def quantised(k=40, n=12):
    b = tw.quantize(torch.randn(k, n))
    return b, floats_of(b.blocks, b.scales, b.zero_points, k)


def scaled(k=40, n=12):
    values, scale = torch.randint(-128, 128, (k, n), dtype=torch.int8), torch.rand(n) / 64
    return tw.Scaled(values, scale, 5), (values.float() - 5) * scale


def packed():
    b, floats = quantised()
    return tw.pack(b), floats


EACH_KIND = pytest.mark.parametrize("make", [quantised, scaled, packed])


@EACH_KIND
def test_gradients_reach_a_and_c(make):
    (b, floats), a, c = make(), torch.randn(3, 5, 40, requires_grad=True), torch.randn(12, requires_grad=True)

    def second_order(result):
        (first,) = torch.autograd.grad(result.sin().sum(), a, create_graph=True)
        return first, *torch.autograd.grad(first.square().sum(), (a, c))

    ours, theirs = second_order(tw.gemm(a, b, c, alpha=0.1)), second_order(0.1 * a @ floats + c)
    assert_close(ours, theirs, rtol=1e-4, atol=1e-4)


def test_gradients_and_tangents_reach_the_scales():
    (b, _), a = quantised(), torch.randn(5, 40)

    def ours(scales):
        return tw.matmul(a, tw.NBits(b.blocks, scales, b.zero_points, k=40))

    def theirs(scales):
        return a @ floats_of(b.blocks, scales, b.zero_points, 40)

    for jacobian in (torch.func.jacrev, torch.func.jacfwd):
        assert_close(jacobian(ours)(b.scales), jacobian(theirs)(b.scales), rtol=1e-4, atol=1e-4)
    many = torch.rand(3, *b.scales.shape)
    assert_close(torch.vmap(ours)(many), torch.vmap(theirs)(many), rtol=1e-4, atol=1e-4)


def test_a_scale_that_changes_before_backward_is_an_error():
    b, _ = quantised()
    result = tw.matmul(torch.randn(2, 40, requires_grad=True), b)
    b.scales.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


@EACH_KIND
def test_vmap_jvp_and_autocast(make):
    (b, floats), a = make(), torch.randn(40, 3)
    assert_close(torch.vmap(lambda row: tw.matmul(row, b), 1)(a), a.T @ floats)
    assert_close(torch.func.jvp(lambda x: tw.matmul(x, b), (a.T,), (2 * a.T,))[1], 2 * a.T @ floats)
    with torch.autocast("cpu", torch.bfloat16):
        result = tw.matmul(a.T, b)
    assert_close(result, (a.T.bfloat16().float() @ floats).bfloat16())


@EACH_KIND
def test_it_is_traced_whole(make):
    b, floats = make()
    compiled = torch.compile(
        lambda a: tw.gemm(a, b).relu(), fullgraph=True, dynamic=True, backend="aot_eager"
    )
    for rows in (3, 7):
        a = torch.randn(rows, 40)
        assert_close(compiled(a), (a @ floats).relu())


@pytest.mark.parametrize("traced", [False, True])
def test_two_scaled_operands_have_gradients(traced):
    (b, floats), values = scaled(), torch.randint(0, 256, (4, 40), dtype=torch.uint8)
    scale, c = (torch.rand(4, 1) / 64).requires_grad_(), torch.randn(12, requires_grad=True)

    def layer(scale, c):
        return tw.gemm(tw.Scaled(values, scale, 128), b, c, beta=2)

    ours = (torch.compile(layer, fullgraph=True, backend="aot_eager") if traced else layer)(scale, c)
    theirs = (values.float() - 128) * scale @ floats + 2 * c
    gradients = [torch.autograd.grad(x.square().sum(), (scale, c)) for x in (ours, theirs)]
    assert_close((ours, gradients[0]), (theirs, gradients[1]), rtol=1e-4, atol=1e-3)


def test_tensors_can_be_packed_for_a_back_end_that_copies_them():
    (b, floats), a = quantised(), torch.randn(3, 40)
    try:
        held = tw.pack(b, backend="webgpu")
    except tw.UnsupportedError as error:
        pytest.skip(str(error))
    assert_close(tw.matmul(a, held), a @ floats)


def test_the_op_passes_opcheck():
    b, _ = quantised()
    tensors = torch.randn(3, 40, requires_grad=True), b.blocks, torch.randn(12), b.zero_points, b.scales
    arguments = (*tensors, [4, 32, 40], "Gemm", False, 1.0, 1.0, False, "full", None, None)
    assert set(torch.library.opcheck(torch.ops.tilewright._quantised.default, arguments).values()) == {
        "SUCCESS"
    }


def model_and_twin():
    shared = nn.Linear(64, 64, bias=False)
    layer = nn.TransformerEncoderLayer(64, 2, 96, dropout=0, batch_first=True)
    return quantised_with_twin(nn.Sequential(shared, nn.GELU(), shared, layer, nn.Linear(64, 10)).eval())


def quantised_with_twin(twin):
    model = tilewright.torch.quantize(copy.deepcopy(twin))
    for ours, theirs in zip(model.modules(), twin.modules(), strict=True):
        if type(theirs) is nn.Linear:
            theirs.weight.data.copy_(
                floats_of(ours.blocks, ours.scales, ours.zero_points, ours.in_features).T
            )
    return model, twin


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_a_quantised_model_matches_its_twin(mode):
    (model, twin), x = model_and_twin(), torch.randn(2, 7, 64)
    with mode():
        assert_close(model(x), twin(x))


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("padding", [None, torch.arange(7) >= torch.tensor([[7], [4]])])
def test_pytorchs_encoder_infers_on_our_kernels(padding):
    layer = nn.TransformerEncoderLayer(64, 2, 96, batch_first=True)
    model, twin = quantised_with_twin(nn.TransformerEncoder(layer, 2).eval())
    x = torch.randn(2, 7, 64)
    with torch.no_grad():
        with torch.profiler.profile() as profile:
            result = model(x, src_key_padding_mask=padding)
        assert_close(result, twin(x, src_key_padding_mask=padding))
    assert "aten::_transformer_encoder_layer_fwd" not in {event.name for event in profile.events()}


def test_the_weight_can_be_read():
    model, twin = quantised_with_twin(nn.Linear(40, 12))
    assert_close(model.weight, twin.weight)


def test_its_layers_take_under_a_third_of_their_memory():
    layer = nn.Linear(256, 96, bias=False).bfloat16()
    before = layer.weight.nbytes
    assert sum(x.nbytes for x in tilewright.torch.quantize(layer).state_dict().values()) < before / 3


def test_it_is_saved_and_loaded():
    (model, twin), x, file = model_and_twin(), torch.randn(2, 3, 64), io.BytesIO()
    torch.save(model.state_dict(), file)
    other, _ = model_and_twin()
    other.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    assert_close(copy.deepcopy(other)(x), twin(x))


@pytest.mark.slow
def test_it_compiles_with_our_back_end():
    model, twin = model_and_twin()
    compiled = torch.compile(model, backend="tilewright", fullgraph=True)
    with torch.no_grad():
        for length in (3, 9):
            x = torch.randn(2, length, 64)
            assert_close(compiled(x), twin(x), rtol=1e-4, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("always", [True, False])
def test_the_back_end_takes_over_pytorchs_int8_weights(always):
    values, scale = torch.randint(-128, 128, (48, 64), dtype=torch.int8), (torch.rand(48) / 64).bfloat16()

    def layer(x):
        return torch.nn.functional.silu(torch._weight_int8pack_mm(x * 2, values, scale))

    compiled = torch.compile(layer, backend="tilewright", options={"tilewright.always": always}, dynamic=True)
    for rows in (5, 33):
        x = torch.randn(rows, 64).bfloat16()
        values.neg_()
        exact = torch.nn.functional.silu(2 * x.float() @ (values * scale.float()[:, None]).T)
        assert_close(compiled(x).float(), exact, rtol=2e-2, atol=2e-2)
    assert ("1 of 1" if always else "(raced") in tilewright.torch.explain()


class Int4Linear(nn.Module):
    """As PyTorch's own int4 recipes hold it."""

    def __init__(self, n, k, size, dtype, device):
        super().__init__()
        self.shape, self.size, self.kind = (n, k), size, {"dtype": dtype, "device": device}
        for name, value in self.drawn().items():
            self.register_buffer(name, value)

    def drawn(self):
        (n, k), device = self.shape, self.kind["device"]
        levels = torch.randint(16, (n, k), dtype=torch.int32, device=device)
        pairs = (torch.randn(k // self.size, n, 2) / 32).to(**self.kind)
        pairs[0, :3, 0] = torch.tensor([0, 1e-30, 0])  # Blocks of one value, which have no zero point.
        pairs[0, 2, 1] = 0
        scale, offset = pairs.double().permute(2, 1, 0).repeat_interleave(self.size, -1)
        self.exact = (levels - 8) * scale + offset
        if device == "cpu":
            return {"weight": torch._convert_weight_to_int4pack_for_cpu(levels, 1), "pairs": pairs}
        joined = (levels[:, ::2] << 4 | levels[:, 1::2]).to(torch.uint8)
        return {"weight": torch._convert_weight_to_int4pack(joined, 4), "pairs": pairs}

    def forward(self, x):
        product = torch._weight_int4pack_mm if x.is_cuda else torch.ops.aten._weight_int4pack_mm_for_cpu
        return product(x, self.weight, self.size, self.pairs)


def assert_is_its_product(fast, layer, rows):
    x = torch.randn(rows, layer.shape[1], **layer.kind)
    result, exact = fast(x), x.double() @ layer.exact.T
    assert result.dtype == x.dtype
    assert (result - exact).norm() / exact.norm() < 4 * torch.finfo(x.dtype).eps
    assert_close(result[:, :3].double(), exact[:, :3], rtol=2e-2, atol=4e-2)


@pytest.mark.parametrize(
    ("n", "k", "size", "dtype"),
    [(80, 128, 32, torch.bfloat16), (16, 512, 256, torch.float32), (176, 192, 64, torch.float16)],
)
def test_the_back_end_takes_over_frozen_int4_weights(compiled, device, n, k, size, dtype):
    layer = Int4Linear(n, k, size, dtype if device == "cpu" else torch.bfloat16, device)
    fast = compiled(layer, dynamic=True, pack=True)
    for rows in (5, 33):
        assert_is_its_product(fast, layer, rows)
        layer.load_state_dict(layer.drawn())
    assert len(compiled.ours) == 1
    assert not any("int4pack" in name for name in compiled.left)


def test_live_int4_weights_are_not_copied(compiled):
    layer = Int4Linear(32, 64, 32, torch.float32, "cpu")
    assert_is_its_product(compiled(layer), layer, 3)
    assert compiled.ours == []
    assert "must be frozen" in tilewright.torch.explain()


@pytest.mark.slow
@pytest.mark.parametrize("always", [True, False])
def test_int4_weights_race_and_go_through_inductor(with_inductor, device, always):
    layer = Int4Linear(256, 256, 128, torch.bfloat16, device)
    assert_is_its_product(with_inductor(layer, pack=True, always=always), layer, 40)
    assert ("1 of 1" if always else "(raced") in tilewright.torch.explain()


def test_a_bad_layer_leaves_the_model_as_it_was():
    model = nn.Sequential(nn.Linear(32, 32), nn.Linear(32, 4))
    model[1].weight.data[2, 3] = torch.nan
    with pytest.raises(tw.InputError, match="the layer '1': b has values that are NaN"):
        tilewright.torch.quantize(model)
    assert [type(layer) for layer in model] == [nn.Linear] * 2
