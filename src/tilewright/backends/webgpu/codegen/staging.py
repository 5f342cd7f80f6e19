"""Moving a factor's tile into workgroup memory, and the loop over K that does so."""

from collections.abc import Callable, Iterator, Sequence

from tilewright.backends.webgpu.codegen.integers import ONES
from tilewright.backends.webgpu.codegen.reading import Block
from tilewright.backends.webgpu.codegen.shader import Shader, plus
from tilewright.kernel.sizes import ceil_div


class Stage:
    """Threads take a tile's blocks in turn: `fetch_NAME` loads them, and `stash_NAME` stores them."""

    def __init__(
        self, shader: Shader, block: Block, lines: int, units: int, threads: int, *, edge: str, summed: bool
    ) -> None:
        """The tile has `lines` by `units`. If `summed`, each line's total ends up in NAME_sums."""
        self.block, self.name = block, block.factor.name
        self._shader, self._threads, self._edge, self._summed = shader, threads, edge, summed
        self._across, self._deep = lines // block.lines, units // block.units
        self._blocks = self._across * self._deep
        self._slots = range(ceil_div(self._blocks, threads))
        if summed:
            shader.declare(f"var<workgroup> {self.name}_sums: array<atomic<i32>, {lines}>;")

    def declare(self, store: Callable[[list[str]], None]) -> None:
        """`store` writes the lines that put a block's raw runs at `line` and `unit` of buffer `stage`."""
        shader, block, name = self._shader, self.block, self.name
        with shader.block(f"fn fetch_{name}(first_line: u32, first_k: u32)"):
            for slot in self._each_slot():
                shader.line(f"let k = first_k + unit * {block.factor.unit}u;")
                for run, raw in enumerate(self._raws(slot)):
                    shader.declare(f"var<private> {raw}: {block.raw_type};")
                    address = block.address(run, "first_line + line", "k", clamp=self._edge == "shift")
                    load = f"{raw} = load_{name}({address});"
                    if self._edge == "branch":
                        own = plus("first_line + line", run if block.factor.along_k else 0)
                        load = f"if {own} < {shader.size(f'{name}_lines', block.factor.lines)} {{ {load} }}"
                    shader.line(load)
        with shader.block(f"fn stash_{name}(stage: u32, first_k: u32)"):
            for slot in self._each_slot():
                shader.line(f"let k = first_k + unit * {block.factor.unit}u;")
                store(self._raws(slot))
                for line in range(block.lines if self._summed else 0):
                    shader.declare(f"var<private> {name}_sum{slot}_{line}: i32;")
                    terms = " + ".join(f"dot4({name}_{line}_{unit}, {ONES})" for unit in range(block.units))
                    shader.line(f"{name}_sum{slot}_{line} += {terms};")

    def publish_sums(self) -> None:
        """A barrier must follow."""
        if not self._summed:
            return
        # Workgroup memory should start as zeros, but some drivers leave it as it was.
        self._shader.line(
            f"for (var i = thread; i < {self._across * self.block.lines}u; i += {self._threads}u) "
            f"{{ atomicStore(&{self.name}_sums[i], 0); }}",
            "workgroupBarrier();",
        )
        for slot in self._each_slot():
            for line in range(self.block.lines):
                name = self.name
                self._shader.line(f"atomicAdd(&{name}_sums[{plus('line', line)}], {name}_sum{slot}_{line});")

    def _raws(self, slot: int) -> list[str]:
        return [f"{self.name}_raw{slot}_{run}" for run in range(self.block.runs)]

    def _each_slot(self) -> Iterator[int]:
        shader, block = self._shader, self.block
        for slot in self._slots:
            place, left = plus("thread", slot * self._threads), self._blocks - slot * self._threads
            guard = f"if thread < {left}u" if left < self._threads else ""
            if guard and self.name == "b":  # The first threads are busy with the rest of A.
                guard = f"if thread >= {self._threads - left}u"
                place = f"{place} - {self._threads - left}u"
            with shader.block(guard):
                if block.factor.along_k:
                    line, unit = f"/ {self._deep}u", f"% {self._deep}u"
                else:
                    line, unit = f"% {self._across}u", f"/ {self._across}u"
                shader.line(
                    f"let line = ({place}) {line} * {block.lines}u;",
                    f"let unit = ({place}) {unit} * {block.units}u;",
                )
                yield slot


def write_k_loop(
    shader: Shader,
    stages: Sequence[Stage],
    step: int,
    multiply: Callable[[], None],
    *,
    prefetch: bool,
    double_buffer: bool,
    after_step: Callable[[], None] = lambda: None,
) -> None:
    """`multiply` writes the arithmetic on buffer `stage`. The loop ends with a barrier."""

    def fetch(k: str) -> str:
        starts = ("first_row", "first_column")
        return " ".join(f"fetch_{s.name}({start}, {k});" for s, start in zip(stages, starts, strict=True))

    def stash(stage: str, k: str) -> str:
        return " ".join(f"stash_{s.name}({stage}, {k});" for s in stages)

    following = f"k + {step}u"
    shader.line("var stage = 0u;" if double_buffer else "const stage = 0u;")
    if double_buffer:
        shader.line(f"if k_start < k_end {{ {fetch('k_start')} {stash('0u', 'k_start')} }}")
        shader.line("workgroupBarrier();")
    elif prefetch:
        shader.line(fetch("k_start"))
    with shader.block(f"for (var k = k_start; k < k_end; k += {step}u)"):
        if not double_buffer:
            shader.line(*([] if prefetch else [fetch("k")]), stash("stage", "k"), "workgroupBarrier();")
        if prefetch:
            shader.line(f"if {following} < k_end {{ {fetch(following)} }}")
        multiply()
        if double_buffer:
            late_fetch = "" if prefetch else f"{fetch(following)} "
            shader.line(
                "stage ^= 1u;", f"if {following} < k_end {{ {late_fetch}{stash('stage', following)} }}"
            )
        shader.line("workgroupBarrier();")
        after_step()
