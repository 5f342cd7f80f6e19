"""rocBLAS and hipBLASLt: the command lines of their clients, and their profiles, which have the same keys."""

import re

from tilewright.formats.fields import as_finite, as_flag
from tilewright.formats.shape_lists.call import RUN_TOGETHER, Call, Matrix, blas_call, is_transposed, size_in
from tilewright.problem.errors import InputError, at

_COMMAND = re.compile(r"blas(?:lt)?-bench(?:\.exe)?\s.*")
_OPTION = re.compile(r"""(?<!\S)--?([A-Za-z]\w*+)(?:[=\s]++(?!--?[A-Za-z])["']?([^\s"';|\\`]++))?""")
_PROFILE = re.compile(r"""function["']?: *["']?(?:rocblas_|matmul)""")
_MEMBER = re.compile(r"""\b(\w++)["']?: *["']?([^\s,"'}]++)""")
_PRODUCT = re.compile(r"matmul|(?:rocblas_)?([sdhcz]?)gemm(?:_strided)?(?:_batched)?(?:_ex3?)?(?:_64)?")
_SYNONYMS = {
    **{"f": "function", "rocblas_function": "function", "r": "precision", "batch": "batch_count"},
    **{"sizem": "m", "sizen": "n", "sizek": "k", "transposea": "transa", "transposeb": "transb"},
    **{"bsa": "stride_a", "bsb": "stride_b", "bsc": "stride_c"},
}
_ACTIVATIONS = {"none": None, "relu": "relu", "gelu": "gelu_tanh", "swish": "silu"}
_SCALES = ("scalea", "scaleb", "scalec", "scaled", "scalealpha_vector")
_EXTRAS = {**dict.fromkeys(_SCALES, "scales"), "use_e": "the second output", "gradient": "the gradients"}


def command_in(line: str) -> str | None:
    return found[0] if (found := _COMMAND.search(line)) else None


def read_command(command: str) -> tuple[Call, int] | None:
    if len(re.findall(r"blas(?:lt)?-bench\s+-", command)) > 1:
        raise InputError(RUN_TOGETHER)
    options = [(name, value or "1") for name, value in _OPTION.findall(command)]
    return _call(options, "f16_r" if command.startswith("blaslt") else "f32_r")


def profile_entry_in(line: str) -> str | None:
    return line[max(line.rfind("{", 0, found.start()), 0) :] if (found := _PROFILE.search(line)) else None


def read_profile_entry(entry: str) -> tuple[Call, int] | None:
    if len(_PROFILE.findall(entry)) > 1:
        raise InputError(RUN_TOGETHER)
    if "}" not in entry and re.search("gemm|matmul", entry):
        raise InputError("expected the whole call between { and }")
    return _call(_MEMBER.findall(entry), "f32_r")


def _call(pairs: list[tuple[str, str]], usual_type: str) -> tuple[Call, int] | None:
    keys = {_SYNONYMS.get(name.lower(), name.lower()): value for name, value in pairs}
    function = keys.get("function", "gemm" if keys.keys() & {"m", "n", "k", "api_method"} else "")
    if not (product := _PRODUCT.fullmatch(function)):
        if "gemm" in function and "gemmt" not in function:
            raise InputError(f"the function {function} is not known")
        return None
    sizes = (size_in(keys, "batch_count", 1), *(size_in(keys, name) for name in "mnk"))
    type = product[1] or keys.get("precision", usual_type)
    # A batch of pointers is logged with strides of 0 throughout.
    is_strided = any(keys.get(f"stride_{name}", "0") != "0" for name in "abcd")

    def matrix(name: str, like: Matrix | None = None) -> Matrix:
        like, stride = like or Matrix(type), f"stride_{name}"
        return Matrix(
            keys.get(f"{name}_type", like.type),
            is_transposed(keys.get(f"trans{name}", "N")),
            size_in(keys, f"ld{name}", like.leading),
            size_in(keys, stride) if is_strided and stride in keys else like.stride,
        )

    def is_set(name: str) -> bool:
        return keys.get(name, "0").lower() not in ("0", "false")

    out, activation = matrix("d", c := matrix("c")), keys.get("activation_type", "none")
    extras = [extra for name, extra in _EXTRAS.items() if is_set(name)]
    with at("alpha or beta"):
        alpha, beta = float(as_finite(keys.get("alpha", 1))), float(as_finite(keys.get("beta", 0)))
    is_forward, bias_type = not is_set("gradient"), keys.get("bias_type", "default")
    has_bias = is_forward and as_flag(keys.get("bias_vector", 0))
    call = blas_call(
        *(sizes, matrix("a"), matrix("b"), out, c),
        alpha=alpha,
        beta=beta,
        bias=(out.type if bias_type == "default" else bias_type) if has_bias else None,
        activation=_ACTIVATIONS.get(activation) if is_forward else None,
        tf32=is_set("math_mode") or bool(re.search("xf32|f32_b?f16", keys.get("compute_type", ""))),
        extras=(*dict.fromkeys(extras), *[f"the activation {activation}"] * (activation not in _ACTIVATIONS)),
        lacks="grouped products" if is_set("grouped_gemm") else None,
    )
    return call, size_in(keys, "call_count", 1)
