"""Assembling one WGSL module.

Sizes and strides are fields of the uniform `p`, so problems of one type and alignment share a pipeline.
"""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from tilewright.backends.webgpu.runtime.program import Binding, Launch


def vector_type(scalar: str, width: int) -> str:
    return scalar if width == 1 else f"vec{width}<{scalar}>"


def vector(scalar: str, values: Sequence[str]) -> str:
    return values[0] if len(values) == 1 else f"{vector_type(scalar, len(values))}({', '.join(values)})"


def components(name: str, width: int) -> list[str]:
    return [name] if width == 1 else [f"{name}.{axis}" for axis in "xyzw"[:width]]


def plus(expression: str, constant: int) -> str:
    return f"{expression} + {constant}u" if constant else expression


def heading(name: str, config: object) -> str:
    return " ".join([name, *(f"{key}={value}" for key, value in vars(config).items())])


class Shader:
    def __init__(self, title: str) -> None:
        self._title = title
        self._directives: list[str] = []
        self._sizes: dict[str, int] = {}
        self._scalars: dict[str, str] = {}
        self._buffers: dict[str, tuple[str, bool]] = {}
        self._declarations: dict[str, None] = {}
        self._lines: list[str] = []
        self._depth = 0

    def directive(self, text: str) -> None:
        self._directives.append(text)

    def size(self, name: str, value: int) -> str:
        assert self._sizes.setdefault(name, value) == value
        return f"p.{name}"

    def scalar(self, name: str, wgsl_type: str) -> str:
        self._scalars[name] = wgsl_type
        return f"p.{name}"

    def buffer(self, name: str, element: str, *, writable: bool = False) -> None:
        assert self._buffers.setdefault(name, (element, writable)) == (element, writable)

    def declare(self, text: str) -> None:
        """A module-level variable or function. Declaring it again adds nothing."""
        self._declarations[textwrap.dedent(text).strip("\n ")] = None

    def line(self, *lines: str) -> None:
        self._lines += ["    " * self._depth + line for line in lines]

    @contextmanager
    def block(self, header: str, *, only_if: bool = True) -> Iterator[None]:
        if not only_if:
            yield
            return
        self.line(f"{header} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")
        if not self._depth:
            self._lines.append("")

    @contextmanager
    def main(self, threads: int, groups: int, *builtins: str) -> Iterator[None]:
        """Inside, `group` numbers the workgroups, and `thread` the invocations of one."""
        self.size("groups", groups)
        self.declare("var<private> thread: u32;")
        names = ("workgroup_id", "num_workgroups")
        parameters = [f"@builtin({name}) {name}: vec3<u32>" for name in names]
        parameters += [f"@builtin({name}) {name}: u32" for name in ("local_invocation_index", *builtins)]
        self.line(f"@compute @workgroup_size({threads})", "fn main(", *(f"    {p}," for p in parameters))
        with self.block(")"):
            self.line(
                "let group = workgroup_id.y * num_workgroups.x + workgroup_id.x;",
                "if group >= p.groups { return; }",
                "thread = local_invocation_index;",
            )
            yield

    def locate_batch(self, extents: Sequence[int], strides: Mapping[str, Sequence[int]]) -> None:
        """From `batch`, sets NAME_base to the element at which each named operand's matrix starts."""
        rest = "batch"
        for axis in reversed(range(len(extents))):
            extent = self.size(f"batch{axis}", extents[axis]) if axis else None
            self.line(f"let batch{axis} = {rest} % {extent};" if extent else f"let batch{axis} = {rest};")
            rest += f" / {extent}"
        for name, own in strides.items():
            self.declare(f"var<private> {name}_base: u32;")
            terms = [f"batch{i} * {self.size(f'{name}_batch{i}', stride)}" for i, stride in enumerate(own)]
            if terms:
                self.line(f"{name}_base = {' + '.join(terms)};")

    def launch(self) -> Launch:
        fields = [
            f"    {name}: {kind},"
            for name, kind in (dict.fromkeys(self._sizes, "u32") | self._scalars).items()
        ]
        bindings = [
            f"@group(0) @binding({place}) var<storage, {'read_write' if writable else 'read'}> "
            f"{name}: array<{element}>;"
            for place, (name, (element, writable)) in enumerate(self._buffers.items(), 1)
        ]
        sections = [
            textwrap.wrap(self._title, 110, initial_indent="// ", subsequent_indent="//   "),
            self._directives,
            ["struct Parameters {", *fields, "}"],
            ["@group(0) @binding(0) var<uniform> p: Parameters;", *bindings],
            [text for text in self._declarations if "\n" not in text],
            *([text] for text in self._declarations if "\n" in text),
            self._lines,
        ]
        return Launch(
            source="\n\n".join("\n".join(section) for section in sections if section),
            bindings=tuple(Binding(name, writable) for name, (_, writable) in self._buffers.items()),
            sizes=self._sizes,
            scalars=tuple(self._scalars),
            whole_scalars="i32" in self._scalars.values(),
            groups=self._sizes["groups"],
        )
