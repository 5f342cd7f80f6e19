"""The arguments and options that the commands share."""

from collections.abc import Callable
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from tilewright.cli.exits import exit_statuses

Command = Callable[..., None]

SELECTION = "inputs gemm dtype weights block_size out_dtype case preset primary precision batch_invariant"
SELECTION += " groups packed max_sizes"
DEVICE = "backend device limits threads"

_Inputs = Annotated[
    list[str] | None,
    Argument(
        metavar="[INPUT]...",
        help="bench.json or test.json files, Tensile or SHARK configs, library logs, tables of shapes, "
        "or built-in suites: "
        "demo (the default), gemm, gemm-fp8, grouped, matmul-integer, matmul-nbits, trilu.",
        show_default=False,
    ),
]
_TYPES = "f32 (the default), f16, bf16, f64, e4m3, e5m2; or s8, u8, u8s8 for MatMulInteger"
_AUTO = "auto is cuda or else webgpu where they find a GPU, and otherwise cpu."
_SPACE = (
    "The kernels that the input describes, or the back end's own. "
    "The default is file for a Tensile config, and else both."
)
_MAX_SIZES = (
    "Of a shape list, only the N costliest. A Tensile config is sampled above N sizes, by default 2000."
)
_PRECISION = "Allows less precision: tf32 for float32, int8 for quantised weights, fp8 for 8-bit floats."
_LIBRARY = "The kernel library. The default is TILEWRIGHT_LIBRARY, or a file in your data folder."

# Each one's type, default, placeholder and help.
_OPTIONS: dict[str, tuple[Any, object, str | None, str]] = {
    "gemm": (list[str], None, "MxNxK", "One product, with no file. M may be a range: 1..512. Repeatable."),
    "dtype": (
        list[str],
        None,
        "TYPE",
        f"For --gemm, or a table with no types: {_TYPES}. Give it once, or once for each --gemm.",
    ),
    "weights": (str, None, "int2|int4|int8", "For --gemm: B is quantised in blocks, as in MatMulNBits."),
    "block_size": (
        int,
        None,
        "N",
        "The weights that share a scale, by default 32; or the side of a block of 8-bit floats.",
    ),
    "out_dtype": (str, None, "TYPE", "For --gemm: the result's type, such as f32 from 16-bit factors."),
    "groups": (int, None, "N", "For --gemm: its rows are shared out among N matrices of B."),
    "case": (list[str], None, "GLOB", "Only cases with such a name. Repeatable."),
    "preset": (list[str], None, "NAME", "Only cases of this preset. Repeatable."),
    "primary": (bool, False, None, "Only cases that are marked as primary."),
    "precision": (str, "full", "full|tf32|int8|fp8", _PRECISION),
    "batch_invariant": (bool, False, None, "A row's bits must not depend on the other rows."),
    "packed": (bool, False, None, "Pack B beforehand, as for constant weights."),
    "max_sizes": (int, None, "N", _MAX_SIZES),
    "backend": (str, "auto", "auto|cpu|cuda|webgpu", _AUTO),
    "device": (int, 0, "N", "The number that `devices` lists."),
    "limits": (str, "device", "device|browser", "browser keeps webgpu to what every browser grants."),
    "threads": (int, None, "N", "Threads of the cpu back end."),
    "trials": (int, None, "N", "Candidates that tune tries per problem."),
    "space": (str, None, "file|native|both", _SPACE),
    "exhaustive": (bool, False, None, "Try every distinct kernel of the space."),
    "strategy": (str, "default", "default|random|tpe", "How tune picks the candidates to try."),
    "ray": (str, None, "auto|local|ADDRESS", "Spread tune over the devices of a Ray cluster."),
    "time_limit": (str, None, "TIME", "For the whole run, such as 90s, 10m or 1h."),
    "library": (Path, None, "PATH", _LIBRARY),
    "json": (str, None, "PATH", "Write the results as JSON; - is standard output."),
}


def taking(shared: str) -> Callable[[Command], Command]:
    """Makes a command that has these options after its own, and that ends with an error's exit status."""

    def decorate(function: Command) -> Command:
        own = [x for x in signature(function).parameters.values() if x.kind == x.POSITIONAL_OR_KEYWORD]
        command = exit_statuses()(function)
        vars(command)["__signature__"] = Signature([*own, *map(_parameter, shared.split())])
        command.__annotations__ = {}
        return command

    return decorate


def _parameter(name: str) -> Parameter:
    if name == "inputs":
        return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=_Inputs)
    kind, default, metavar, text = _OPTIONS[name]
    option = Option(f"--{name.replace('_', '-')}", metavar=metavar, help=text)
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, option])
