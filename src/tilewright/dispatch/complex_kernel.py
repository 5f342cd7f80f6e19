"""The kernel of a complex product: a real one, with its passes and their workspace."""

from tilewright.backends import backend_named
from tilewright.dispatch.arrays import NUMPY_ARRAYS, torch_tensors
from tilewright.kernel.calling import Bindings, Held, Kernel
from tilewright.kernel.device import Device
from tilewright.problem.as_real import AsReal, Pass
from tilewright.problem.dtypes import UINT8

_CACHE_LINE = 64


def complex_kernel(form: AsReal, real: Kernel, device: Device) -> Kernel:
    backend = backend_named(device.backend)

    def step(own: Pass) -> Kernel:
        kernel, buffers = backend.load_pass(own, device), {role: x.buffer for role, x in own.cells.items()}
        return lambda known: kernel(known | {role: known[buffer] for role, buffer in buffers.items()})

    before, after = [step(own) for own in form.before if own.elements], step(form.after)
    only_scales = form.after.source.buffer == form.after.target.buffer
    library = NUMPY_ARRAYS if (gpu := backend.gpu(device)) is None else torch_tensors()
    allocate, (a, b, out) = library.allocator(UINT8, (form.workspace_bytes + _CACHE_LINE,), gpu), form.buffers

    def kernel(bindings: Bindings) -> None:
        workspace = allocate()
        start = library.address(workspace)
        start += -start % _CACHE_LINE
        known = bindings | {name: start + offset for name, offset in form.offsets}
        for name in ("alpha", "beta"):
            known[name], known[f"{name}_imag"] = _parts(bindings[name])
        for copy in before:
            copy(known)
        real({"a": known[a], "b": known[b], "out": known[out], "alpha": 1.0, "beta": 1.0})
        if not (only_scales and bindings["alpha"] == 1):
            after(known)

    return kernel


def _parts(value: complex | Held) -> tuple[float | Held, float | Held]:
    if not isinstance(value, Held):
        return value.real, value.imag
    if not value.dtype.is_complex:
        return value, 0.0
    part = value.dtype.part
    return value._replace(dtype=part), value._replace(address=value.address + part.size, dtype=part)
