"""The cuda back end's entry point. torch and Triton load only when a kernel is compiled or run."""

from functools import lru_cache
from typing import TYPE_CHECKING, Any

from tilewright.backends.cuda.compiling import compile_program, compiles
from tilewright.backends.cuda.corrections import corrected_us
from tilewright.backends.cuda.devices import find_devices
from tilewright.backends.cuda.families.as_written import AsWritten, tiled_as
from tilewright.backends.cuda.families.base import CudaFamily
from tilewright.backends.cuda.families.gemv import Gemv
from tilewright.backends.cuda.families.repacked import Repacked
from tilewright.backends.cuda.families.split_f16 import SplitF16, SplitF16Joined, SplitF16Tma
from tilewright.backends.cuda.families.staged import Staged
from tilewright.backends.cuda.families.tiled import SplitK, Tiled
from tilewright.backends.cuda.families.tma import Tma
from tilewright.backends.cuda.families.trilu import TriluFlat, TriluStrided
from tilewright.backends.cuda.program import Program
from tilewright.kernel.backend import Backend
from tilewright.kernel.calling import Array, Kernel, Scalar
from tilewright.kernel.candidate import Candidate
from tilewright.kernel.device import Device
from tilewright.kernel.family import Family
from tilewright.problem.asked import AskedTiling
from tilewright.problem.dtypes import DType
from tilewright.problem.problem import Problem, Product, Triangle

if TYPE_CHECKING:
    import torch


class CudaBackend(Backend):
    name = "cuda"
    families = (
        Tiled(),
        SplitK(),
        Gemv(),
        Tma(),
        Staged(),
        Repacked(),
        SplitF16Tma(),
        SplitF16Joined(),
        SplitF16(),
        AsWritten(),
        TriluFlat(),
        TriluStrided(),
    )
    runs_on_host = False

    def __init__(self) -> None:
        # A run asks for each hash more than once, and rendering a source takes milliseconds.
        self._source_hashes = lru_cache(maxsize=4096)(super().source_hash)

    def devices(self, threads: int | None = None) -> list[Device]:
        return find_devices()

    def device_of(self, tensor: "torch.Tensor") -> Device:
        return find_devices()[tensor.device.index or 0]

    def torch_device(self, device: Device) -> "torch.device":
        from tilewright.backends.cuda.runtime.runner import torch_device

        return torch_device(device)

    def free_bytes(self, device: Device) -> int:
        import psutil
        import torch

        if device.emulated:
            return psutil.virtual_memory().available
        # What torch holds in its cache is free for our workspace too.
        cached = torch.cuda.memory_reserved(device.index) - torch.cuda.memory_allocated(device.index)
        return torch.cuda.mem_get_info(device.index)[0] + cached

    def config_us(self, problem: Problem, family: Family[Any, Any], config: Any, device: Device) -> float:
        if isinstance(problem, Product):
            return corrected_us(problem, family, config, device)
        return family.estimate_us(problem, config, device)

    def tiled_as(self, problem: Product, asked: AskedTiling, device: Device) -> tuple[Candidate, str | None]:
        return tiled_as(problem, asked, device)

    def program(self, problem: Problem, candidate: Candidate, device: Device) -> Program:
        family, config = self.resolve(candidate)
        assert isinstance(family, CudaFamily)
        return family.program(problem, config, device)

    def source_hash(self, problem: Problem, candidate: Candidate, device: Device) -> str:
        return self._source_hashes(problem, candidate, device)

    def compile(self, problem: Problem, candidate: Candidate, device: Device) -> None:
        compile_program(self.program(problem, candidate, device), device)

    def compiles(self, problem: Problem, candidate: Candidate, device: Device) -> bool:
        return compiles(self.program(problem, candidate, device), device)

    def load(self, problem: Problem, candidate: Candidate, device: Device) -> Kernel:
        from tilewright.backends.cuda.runtime.runner import Runner

        run = Runner(self.program(problem, candidate, device), device)
        if isinstance(problem, Triangle):

            def trilu(x: Array, out: Array, diagonal: Scalar) -> None:
                if isinstance(diagonal, int):
                    diagonal = min(max(diagonal, -problem.rows), problem.columns)
                run({"x": x, "out": out, "diagonal": diagonal})

            return trilu

        def product(
            a: Array, b: Array, out: Array, c: Array, a_zero: Array, b_zero: Array, alpha: Any, beta: Any
        ) -> None:
            bindings = {"a": a, "b": b, "out": out, "bias": c, "a_zero": a_zero, "b_zero": b_zero}
            bindings["alpha"], bindings["beta"] = alpha, beta
            run(bindings)

        return product

    def pack(self, b: Array, device: Device) -> Any:
        from tilewright.backends.cuda.runtime.packed import pack

        return pack(b, device)

    def unpack(self, contents: Any, dtype: DType, shape: tuple[int, ...], device: Device) -> Array:
        from tilewright.backends.cuda.runtime.packed import unpack

        return unpack(contents, dtype, shape, device)


BACKEND = CudaBackend()
