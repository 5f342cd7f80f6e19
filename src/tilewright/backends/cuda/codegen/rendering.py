"""From a launch to its Triton kernel: the source, and the type of each parameter."""

import re
import textwrap
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import jinja2

from tilewright.backends.cuda.codegen.addresses import Addresses
from tilewright.backends.cuda.codegen.epilogue import EpilogueSource, widened
from tilewright.backends.cuda.codegen.float8 import widening
from tilewright.backends.cuda.codegen.program import Argument, Launch, Pointer, Size, TensorMap, Value
from tilewright.backends.cuda.codegen.types import element_type
from tilewright.backends.cuda.runtime.kernels import Address, Descriptor, Number, Parameter, TritonKernel
from tilewright.backends.cuda.runtime.triton_versions import GLUON_NAMES
from tilewright.kernel.device import Device
from tilewright.problem.dtypes import FLOAT64, DType

_PARAMETERS = "<parameters>"


@dataclass(frozen=True)
class Rendered:
    source: str
    parameters: dict[str, Argument]


def triton_kernel(launch: Launch, device: Device) -> TritonKernel:
    if device.emulated:  # The interpreter would round a scalar that is passed by value to float32.
        values = {name: x for name, x in launch.arguments.items() if isinstance(x, Value)}
        doubles = {name: FLOAT64 for name, value in values.items() if value.dtype == FLOAT64}
        launch = launch.holding(doubles | {name: x.held_as for name, x in values.items() if x.held_as})
    rendered = render(launch)
    options: dict[str, object] = {"num_warps": launch.warps, "num_stages": launch.stages}
    options["enable_fp_fusion"] = _may_fuse(launch)
    options |= {"launch_pdl": True} if launch.follows else {}
    if launch.most_registers and device.architecture.startswith("sm_"):
        options["maxnreg"] = launch.most_registers
    parameters = {name: _parameter(name, x, launch.wide) for name, x in rendered.parameters.items()}
    return TritonKernel(launch.kernel, rendered.source, launch.grid, options, parameters)


def _may_fuse(launch: Launch) -> bool:
    """Which of two products joins a sum is the compiler's choice, and may differ from kernel to kernel."""
    return "factors" not in launch.settings or launch.settings["factors"].precision != "invariant"


def render(launch: Launch) -> Rendered:
    language = launch.language
    addresses = Addresses(launch)
    body = (
        _templates()
        .get_template(f"{launch.kernel}.py.jinja")
        .render(
            launch.settings,
            launch=launch,
            tl=language,
            parameters=_PARAMETERS,
            at=addresses.at,
            varies=addresses.varies,
            type_of=lambda dtype: f"{language}.{dtype.name}",
            widen=partial(widened, launch),
            float8_widening=partial(widening, tl=language),
            epilogue_of=lambda sums: EpilogueSource(launch, sums).text(),
            held=_held_values(launch),
        )
    )
    mentioned = set(re.findall(r"\w+", re.sub(r"#.*", "", body)))
    used = {name: argument for name, argument in launch.arguments.items() if name in mentioned}
    parameters: dict[str, Argument] = {
        name: value for name, value in used.items() if not isinstance(value, int)
    }
    constants = [f"{name} = {language}.constexpr({used[name]})" for name in used if name not in parameters]
    constants += [f"{name} = {found}" for name, found in GLUON_NAMES.items() if name in mentioned]
    listed = textwrap.fill(", ".join(parameters), 100, initial_indent=" " * 8, subsequent_indent=" " * 8)
    imports, functions = body.replace(_PARAMETERS, f"\n{listed}").split("\n\n", 1)
    source = "\n".join([_header(launch, parameters) + imports, "", *constants, functions])
    return Rendered(_tidied(source), parameters)


def _parameter(name: str, argument: Argument, wide: bool) -> Parameter:
    match argument:
        case Pointer():
            return _address(argument)
        case TensorMap(start=start, shape=shape, row_stride=row_stride, block=block, typed=typed):
            return Descriptor(_address(start, typed), shape, row_stride, block, argument.swizzle_bytes)
        case Value(held_as=DType() as dtype):
            return Address(element_type(dtype), name)
        case Value(dtype=dtype):
            return Number(element_type(dtype), name)
    assert isinstance(argument, Size)
    return Number("i64" if wide else "i32", argument.value, argument.multiple_of)


def _address(pointer: Pointer, typed: bool = False) -> Address:
    element = element_type(pointer.dtype, typed=typed)
    return Address(element, pointer.buffer, pointer.byte_offset, 16 if pointer.aligned else 1)


def _tidied(source: str) -> str:
    """Empty macros leave stray blanks."""
    source = re.sub(r" +\n", "\n", source)
    source = re.sub(r"\n+(?= )", "\n", source)
    return re.sub(r"\n+(?=@)", "\n\n\n", source).rstrip() + "\n"


def _header(launch: Launch, parameters: dict[str, Argument]) -> str:
    facts = [f"num_warps={launch.warps}", f"num_stages={launch.stages}", f"launch_pdl={launch.follows}"]
    facts += [f"maxnreg={launch.most_registers}"] * bool(launch.most_registers)
    facts += ["64-bit sizes"] * launch.wide + ["enable_fp_fusion=False"] * (not _may_fuse(launch))
    for name, argument in parameters.items():
        if isinstance(argument, Size) and argument.multiple_of > 1:
            facts.append(f"{name}%{argument.multiple_of}=0")
    return textwrap.fill(", ".join(facts), 100, initial_indent="# ", subsequent_indent="# ") + "\n"


def _held_values(launch: Launch) -> dict[str, DType]:
    values = launch.arguments.items()
    return {name: value.dtype for name, value in values if isinstance(value, Value) and value.held_as}


@cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        undefined=jinja2.StrictUndefined,
        line_statement_prefix="%",
        trim_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
        finalize=lambda value: value.rstrip("\n") if isinstance(value, str) else value,
    )
