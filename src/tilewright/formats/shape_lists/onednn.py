"""oneDNN's verbose log, and the tags, masks and post-ops that benchdnn shares with it."""

import re
from math import prod

from tilewright.formats.fields import as_finite
from tilewright.formats.shape_lists.call import RUN_TOGETHER, Call, Shape, Tensor, as_size, type_named
from tilewright.problem.errors import InputError

_START = re.compile(
    r"_verbose,(?:[^,]*+,){0,3}?exec[^,]*+,[^,]*+,((?:matmul|gemm_api|inner_product),(?:.*\d,(?=\d))?)"
)
_MEMORY = re.compile(r"[, ](?:diff_)?(src|wei|bia|dst)[_:]([^\s,]++)")
_POST_OPS = re.compile(r"post[-_]ops:'?([^\s,']++)")
_ACTIVATIONS = {"relu": "relu", "gelu": "gelu_tanh", "gelu_tanh": "gelu_tanh", "gelu_erf": "gelu"}
_MOST_AXES = 12


def execution_in(line: str) -> str | None:
    """Without its time, so that repeats are equal."""
    return found[1] if (found := _START.search(line)) else None


def read_execution(execution: str) -> tuple[Call, int]:
    if "_verbose," in execution:
        raise InputError(RUN_TOGETHER)
    primitive, *_, sizes, _ = execution.split(",") if execution.count(",") > 1 else ("", "", "")
    memories = {name: text.split(":") for name, text in _MEMORY.findall(execution)}
    if not all(len(memories.get(name, ())) > 3 for name in ("src", "wei", "dst")):
        raise InputError("expected the layouts of src, wei and dst, then the sizes and a time")
    is_layer = primitive == "inner_product"
    shapes = _layer_shapes(sizes) if is_layer else shapes_of(sizes)
    a, b, out = (
        _logged(memories[name], shape) for name, shape in zip(("src", "wei", "dst"), shapes, strict=True)
    )
    if is_layer:
        a, b, out = _layer_product(a, b, out, execution)
    bias, type = None, memories.get("bia", ["undef"])[0]
    if type != "undef" and "backward" not in execution:
        mask = re.search(r"_mask(\d+)", execution)
        bias = bias_of(type, out.shape, as_size(mask[1]) if mask else 1 << len(out.shape) - 1)
    post_ops = found[1] if (found := _POST_OPS.search(execution)) else ""
    return call_of(a, b, out, bias, post_ops, execution), 1


def shapes_of(sizes: str) -> tuple[Shape, Shape, Shape]:
    """Of A, B and the result, from [Bx]MxK:[Bx]KxN."""
    if not re.fullmatch(r"[\dx]+(:[\dx]+){1,2}", sizes):
        raise InputError(f"{sizes!r} is not MxK:KxN")
    a, b, *given = (tuple(map(as_size, part.split("x"))) for part in sizes.split(":"))
    if not 2 <= len(a) == len(b) <= _MOST_AXES or a[-1] != b[-2]:
        raise InputError(f"{sizes} is not MxK:KxN, with the same batch axes before both")
    out = (*(y if x == 1 else x for x, y in zip(a[:-2], b[:-2], strict=True)), a[-2], b[-1])
    if given not in ([], [out]):
        raise InputError(f"{sizes}: the result is {'x'.join(map(str, out))}")
    return a, b, out


def tensor_of(type: str, shape: Shape, tag: str, strides: str = "") -> Tensor:
    """A tag lists the axes, slowest first. A blocked one, the library's own packing, counts as plain."""
    axes = [ord(letter) - ord("a") for letter in tag.replace("x", "abcdefghijkl"[2 : len(shape)])]
    if sorted(axes) != list(range(len(shape))):
        if tag not in ("any", "undef", "") and not re.search("[A-Z]", tag):
            raise InputError(f"the tag {tag} does not fit {len(shape)} axes")
        axes = list(range(len(shape)))
    steps = tuple(prod(shape[later] for later in axes[axes.index(axis) + 1 :]) for axis in range(len(shape)))
    if not strides:
        return Tensor(type_named(type), shape, steps, axes[-1] == len(shape) - 2)
    if len(steps := tuple(map(as_size, strides.split("x")))) != len(shape):
        raise InputError(f"the strides {strides} do not fit {len(shape)} axes")
    return Tensor(type_named(type), shape, steps, steps[-2] < steps[-1])


def bias_of(type: str, out: Shape, mask: int) -> Tensor:
    return tensor_of(type, tuple(extent if mask >> axis & 1 else 1 for axis, extent in enumerate(out)), "")


def call_of(
    a: Tensor, b: Tensor, out: Tensor, bias: Tensor | None, post_ops: str, attributes: str, label: str = ""
) -> Call:
    beta, activation = 0.0, None
    extras = [
        extra
        for pattern, extra in (("attr-scales|oscale", "scales"), ("zero.points", "zero points"))
        if re.search(pattern, attributes)
    ]
    for post_op in filter(None, re.split("[+;]", post_ops)):
        name, *values = post_op.removeprefix("eltwise_").split(":")
        if name == "sum" and not (beta or activation):
            beta = float(as_finite(values[0])) if values else 1.0
        elif not activation and name in _ACTIVATIONS and not (values and as_finite(values[0])):
            activation = _ACTIVATIONS[name]
        elif not activation and name == "swish" and values and as_finite(values[0]) == 1:
            activation = "silu"
        else:
            extras.append(f"the post-op {post_op}")
    return Call(
        *(a, b, out),
        c=out if beta else None,
        bias=bias,
        beta=beta or 1.0,
        activation=activation,
        tf32=bool(re.search("fpmath[:=](?!strict)", attributes)),
        label=label,
        extras=tuple(dict.fromkeys(extras)),
        lacks="sparse operands" if re.search(r":sparse:|encoding=:*[a-z]", attributes) else None,
    )


def _logged(fields: list[str], shape: Shape) -> Tensor:
    """From type:flags:kind:tag[:strides]:extra."""
    type, _, kind, tag, *rest = fields
    if kind != "blocked" or not tag.isalpha():
        return tensor_of(type, shape, "any")
    if len(shape) == 2 < len(tag):  # A layer's spatial axes are part of its depth.
        return tensor_of(type, shape, "ba" if tag.endswith("a") else "ab")
    return tensor_of(type, shape, tag, rest[0] if rest and rest[0][:1].isdigit() else "")


def _layer_shapes(sizes: str) -> tuple[Shape, Shape, Shape]:
    if not (found := re.fullmatch(r"mb(\d+)_?(ic\d+(?:_?i[dhw]\d+)*)_?oc(\d+)", sizes)):
        raise InputError(f"{sizes!r} is not the size of a layer, such as mb32ic64oc96")
    rows, columns = as_size(found[1]), as_size(found[3])
    depth = prod(map(as_size, re.findall(r"\d+", found[2])))
    return (rows, depth), (columns, depth), (rows, columns)


def _layer_product(src: Tensor, wei: Tensor, dst: Tensor, execution: str) -> tuple[Tensor, Tensor, Tensor]:
    def transpose(tensor: Tensor) -> Tensor:
        return tensor.swapped()._replace(transposed=not tensor.transposed)

    if "backward_data" in execution:
        return dst, wei, src
    return (transpose(dst), src, wei) if "backward_weights" in execution else (src, transpose(wei), dst)
