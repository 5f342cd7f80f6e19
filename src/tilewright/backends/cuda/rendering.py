"""From a launch to the Triton source of its kernel."""

import re
import textwrap
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import jinja2

from tilewright.backends.cuda.program import Argument, Launch, Size, Value
from tilewright.problem.dtypes import DType

_PARAMETERS = "<parameters>"


@dataclass(frozen=True)
class Rendered:
    source: str
    parameters: dict[str, Argument]


def render(launch: Launch) -> Rendered:
    language = "gl" if launch.gluon else "tl"
    addresses = _Addresses(launch)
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
            held=_held_values(launch),
        )
    )
    mentioned = set(re.findall(r"\w+", re.sub(r"#.*", "", body)))
    used = {name: argument for name, argument in launch.arguments.items() if name in mentioned}
    parameters: dict[str, Argument] = {
        name: value for name, value in used.items() if not isinstance(value, int)
    }
    constants = [f"{name} = {language}.constexpr({used[name]})" for name in used if name not in parameters]
    listed = textwrap.fill(", ".join(parameters), 100, initial_indent=" " * 8, subsequent_indent=" " * 8)
    imports, functions = body.replace(_PARAMETERS, f"\n{listed}").split("\n\n", 1)
    source = "\n".join([_header(launch, parameters) + imports, "", *constants, functions])
    return Rendered(_tidied(source), parameters)


def _tidied(source: str) -> str:
    """Empty macros leave stray blanks."""
    source = re.sub(r" +\n", "\n", source)
    source = re.sub(r"\n+(?= )", "\n", source)
    return re.sub(r"\n+(?=@)", "\n\n\n", source).rstrip() + "\n"


def _header(launch: Launch, parameters: dict[str, Argument]) -> str:
    facts = [f"num_warps={launch.warps}", f"num_stages={launch.stages}", f"launch_pdl={launch.follows}"]
    facts += [f"maxnreg={launch.most_registers}"] * bool(launch.most_registers)
    facts += ["64-bit sizes"] * launch.wide
    for name, argument in parameters.items():
        if isinstance(argument, Size) and argument.multiple_of > 1:
            facts.append(f"{name}%{argument.multiple_of}=0")
    return textwrap.fill(", ".join(facts), 100, initial_indent="# ", subsequent_indent="# ") + "\n"


def _held_values(launch: Launch) -> dict[str, DType]:
    values = launch.arguments.items()
    return {name: value.dtype for name, value in values if isinstance(value, Value) and value.held_as}


class _Addresses:
    """Address arithmetic for the templates, without the terms that a stride of 0 or 1 makes needless."""

    def __init__(self, launch: Launch) -> None:
        self._arguments = launch.arguments

    def varies(self, name: str, axis: str) -> bool:
        return self._arguments[f"{name}_{axis}_stride"] != 0

    def at(self, name: str, *, keep_shape: bool = False, start: str | None = None, **indices: str) -> str:
        """The address of `name` in the current batch, at the given index along each named axis."""
        terms = [name if start is None else start]
        axis = 0
        while f"{name}_batch{axis}_stride" in self._arguments:
            terms += self._term(name, f"batch{axis}", f"batch{axis}", keep_shape=False)
            axis += 1
        for axis_name, index in indices.items():
            if (jump := f"{name}_{axis_name}_jump") in self._arguments:
                terms.append(f"{index} // run * {jump}")
                index += " % run"
            terms += self._term(name, axis_name, index, keep_shape)
        return " + ".join(terms)

    def _term(self, name: str, axis: str, index: str, keep_shape: bool) -> list[str]:
        stride = f"{name}_{axis}_stride"
        if self._arguments[stride] == 1:
            return [index]
        return [f"{index} * {stride}"] if keep_shape or self.varies(name, axis) else []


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
