"""Calling a kernel: for each piece of its problem, upload, dispatch and download."""

from collections.abc import Callable

from tilewright.backends.webgpu.runtime.gpu import gpu_of
from tilewright.backends.webgpu.runtime.pieces import Piece, distinct_problems, pieces_of
from tilewright.backends.webgpu.runtime.program import Launch, Program
from tilewright.backends.webgpu.runtime.transfers import Transfer
from tilewright.kernel.calling import Bindings
from tilewright.kernel.device import Device
from tilewright.problem.problem import Problem, Trilu


class Runner:
    def __init__(self, problem: Problem, generate: Callable[[Problem], Program], device: Device) -> None:
        self._gpu, self._binding_bytes = gpu_of(device), device.binding_bytes
        self._pieces = pieces_of(problem, device.binding_bytes)
        self._programs = {
            piece: generate(piece) for piece in distinct_problems(problem, device.binding_bytes)
        }

    @property
    def launches(self) -> list[Launch]:
        return [launch for program in self._programs.values() for launch in program.launches]

    def __call__(self, bindings: Bindings) -> None:
        for piece in self._pieces:
            problem, (row, column) = piece.problem, piece.origin[-2:]
            if isinstance(problem, Trilu):
                diagonal = min(max(bindings["diagonal"] + row - column, -problem.rows), problem.columns)
                self._run(piece, bindings | {"diagonal": diagonal})
            else:
                self._run(piece, bindings)

    def _run(self, piece: Piece, bindings: Bindings) -> None:
        gpu, program = self._gpu, self._programs[piece.problem]
        with gpu.lock:
            moves = {
                role: Transfer(gpu, bindings[role], piece, role, self._binding_bytes)
                for role in piece.on_host
            }
            for role, transfer in moves.items():
                if role != "out" and transfer.is_new:
                    transfer.upload()
            buffers = {role: transfer.buffer for role, transfer in moves.items()}
            buffers |= {name: gpu.workspace(name, size) for name, size in program.workspace.items()}
            dispatches = [gpu.bind(launch, buffers, bindings) for launch in program.launches]
            if gpu.tape is not None:
                gpu.tape += dispatches
                return
            moves["out"].prepare_output()
            gpu.submit(gpu.encode(dispatches))
            moves["out"].download()
