"""The arguments and options that the commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Inputs = Annotated[
    list[str] | None,
    Argument(
        metavar="[INPUT]...",
        help="bench.json files, Tensile or SHARK configs, or built-in suites: "
        "demo (the default), gemm, matmul-integer, trilu.",
        show_default=False,
    ),
]
Gemm = Annotated[
    list[str] | None, Option("--gemm", metavar="MxNxK", help="One product, with no file. Repeatable.")
]
DTypes = Annotated[
    list[str] | None,
    Option(
        "--dtype",
        metavar="TYPE",
        help="The type for --gemm: f32 (the default), f16, bf16, f64; or s8, u8, u8s8 for MatMulInteger. "
        "Give it once, or once for each --gemm.",
    ),
]
Cases = Annotated[
    list[str] | None, Option("--case", metavar="GLOB", help="Only cases with such a name. Repeatable.")
]
Presets = Annotated[
    list[str] | None, Option("--preset", metavar="NAME", help="Only cases of this preset. Repeatable.")
]
Primary = Annotated[bool, Option("--primary", help="Only cases that are marked as primary.")]
Precision = Annotated[
    str, Option("--precision", metavar="full|tf32", help="tf32 lets float32 products lose precision.")
]
Packed = Annotated[bool, Option("--packed", help="Pack B beforehand, as for constant weights.")]
Backend = Annotated[
    str,
    Option(
        "--backend",
        metavar="auto|cpu|cuda|webgpu",
        help="auto is cuda or else webgpu where they find a GPU, and otherwise cpu.",
    ),
]
Limits = Annotated[
    str,
    Option("--limits", metavar="device|browser", help="browser keeps webgpu to what every browser grants."),
]
DeviceIndex = Annotated[int, Option("--device", metavar="N", help="The number that `devices` lists.")]
Threads = Annotated[int | None, Option("--threads", metavar="N", help="Threads of the cpu back end.")]
Trials = Annotated[
    int | None, Option("--trials", metavar="N", help="Candidates that tune tries per problem.")
]
Space = Annotated[
    str | None,
    Option(
        "--space",
        metavar="file|native|both",
        help="The kernels that the input describes, or the back end's own. "
        "The default is file for a Tensile config, and else both.",
    ),
]
Exhaustive = Annotated[bool, Option("--exhaustive", help="Try every distinct kernel of the space.")]
Strategy = Annotated[
    str, Option("--strategy", metavar="default|random|tpe", help="How tune picks the candidates to try.")
]
MaxSizes = Annotated[
    int | None,
    Option(
        "--max-sizes", metavar="N", help="A Tensile config with more sizes is sampled. The default is 2000."
    ),
]
Ray = Annotated[
    str | None,
    Option("--ray", metavar="auto|local|ADDRESS", help="Spread tune over the devices of a Ray cluster."),
]
TimeLimit = Annotated[
    str | None, Option("--time-limit", metavar="TIME", help="For the whole run, such as 90s, 10m or 1h.")
]
Library = Annotated[
    Path | None,
    Option(
        "--library",
        metavar="PATH",
        help="The kernel library. The default is TILEWRIGHT_LIBRARY, or a file in your data folder.",
    ),
]
Json = Annotated[
    str | None, Option("--json", metavar="PATH", help="Write the results as JSON; - is standard output.")
]
