"""The cuda export: one Python module with the winners, and a portable kernel beside each."""

from dataclasses import dataclass, field, replace

from tilewright.backends.cuda.backend import BACKEND
from tilewright.backends.cuda.compiler import signature_of
from tilewright.backends.cuda.program import Argument, Launch, Pointer, Size, TensorMap
from tilewright.backends.cuda.rendering import render as render_kernel
from tilewright.export.merging import merged_modules
from tilewright.export.rendering import Files, render
from tilewright.export.request import Entry, Request
from tilewright.kernel.candidate import Candidate
from tilewright.kernel.device import Device

# Plain Triton, in the shared memory that every GPU which Triton supports has.
PORTABLE = Device("cuda", 0, "any GPU", "portable", "", "", 64, 1 << 33, (4 << 20,), 64 << 10)
_INTERPRETER = replace(PORTABLE, architecture="interpreter", emulated=True)


@dataclass(frozen=True)
class _Launch:
    function: str
    grid: tuple[int, int, int]
    options: dict[str, object]
    arguments: dict[str, str]  # As the module's table spells them.


@dataclass(frozen=True)
class _Program:
    kernel: str
    workspace_bytes: int
    launches: list[_Launch]


@dataclass
class _Module:
    request: Request
    sources: dict[str, int] = field(default_factory=dict)  # Each with the number that its names get.

    def programs(self, entry: Entry) -> dict[str, _Program]:
        """By the target that they are for."""
        device, fallback = self.request.device, self.request.fallback(entry, PORTABLE)
        own = {} if device.emulated else {device.architecture: self._program(entry, entry.candidate, device)}
        portable, interpreted = (self._program(entry, fallback, d) for d in (PORTABLE, _INTERPRETER))
        # The interpreter needs a source of its own only for bfloat16.
        return (
            own | {"portable": portable} | ({} if interpreted == portable else {"interpreter": interpreted})
        )

    def _program(self, entry: Entry, candidate: Candidate, device: Device) -> _Program:
        program = BACKEND.program(entry.problem, candidate, device)
        return _Program(str(candidate), program.workspace_bytes, list(map(self._launch, program.launches)))

    def _launch(self, launch: Launch) -> _Launch:
        rendered = render_kernel(launch)
        number = self.sources.setdefault(rendered.source, len(self.sources) + 1)
        options: dict[str, object] = {"num_warps": launch.warps, "num_stages": launch.stages}
        options |= {"launch_pdl": True} if launch.follows else {}
        options |= {"maxnreg": launch.most_registers} if launch.most_registers else {}
        arguments = {
            name: _spelled(name, rendered.parameters[name], kind, multiple_of)
            for name, kind, multiple_of in signature_of(launch, rendered)
        }
        return _Launch(f"{launch.kernel}_{number}", launch.grid, options, arguments)


def kernel_files(request: Request) -> Files:
    entries, module = request.entries(), _Module(request)
    programs = [module.programs(entry) for entry in entries]
    imports, kernels = merged_modules(module.sources)
    source = render("cuda/module.py", request, entries, programs=programs, imports=imports, kernels=kernels)
    return {
        f"{request.name}.py": source,
        "example.py": render("cuda/example.py", request, entries),
        "README.md": render("cuda/README.md", request, entries, architecture=request.device.architecture),
    }


def _spelled(name: str, argument: Argument, kind: str, multiple_of: int) -> str:
    match argument:
        case Pointer():
            return f'_Pointer("{kind}", {multiple_of}, {_address(argument)})'
        case TensorMap(start=start, shape=shape, row_stride=row_stride):
            return f'_TensorMap("{kind}", 1, {_address(start)}, {shape}, {row_stride})'
        case Size(value=value):
            return f'_Size("{kind}", {multiple_of}, {value})'
    return f'_Scalar("{kind}", 1, "{name}")'


def _address(pointer: Pointer) -> str:
    return f'"{"a" if pointer.buffer == "x" else pointer.buffer}", {pointer.byte_offset}'
