"""The probes of an adapter's peaks: multiply-adds that never leave the registers, and a stream of memory."""

from collections.abc import Iterator, Mapping
from typing import Any

from tilewright.backends.webgpu.codegen.integers import declare_dot
from tilewright.backends.webgpu.codegen.matrix import declare_matrices
from tilewright.backends.webgpu.codegen.shader import Shader
from tilewright.backends.webgpu.runtime.capabilities import MatrixShape, matrix_shape
from tilewright.backends.webgpu.runtime.gpu import gpu_of
from tilewright.backends.webgpu.runtime.program import Launch
from tilewright.kernel.device import Device
from tilewright.kernel.measuring import Probe
from tilewright.problem.dtypes import BFLOAT16, FLOAT32, DType
from tilewright.problem.signature import Precision

_THREADS = 128
_CHAINS = 8  # Independent sums, so that no multiply-add waits for the one before it.
_STEPS = 256
_PRODUCTS_OF_A_SPLIT = 3


def arithmetic(device: Device, dtype: DType, precision: Precision) -> Iterator[Probe]:
    groups = 256 if device.software else 8192
    buffers = {"sums": gpu_of(device).buffer(16 * _THREADS)}
    launch = _vector_chains(device, groups, integer=dtype.is_integer)
    yield _probe(device, launch, buffers, 2 * 4 * _CHAINS * _STEPS * _THREADS * groups)
    if dtype != BFLOAT16 and (shape := matrix_shape(device, integer=dtype.is_integer)):
        groups //= 8
        products = _CHAINS * _STEPS * _THREADS // shape.lanes * groups
        products //= _PRODUCTS_OF_A_SPLIT if dtype == FLOAT32 else 1
        yield _probe(
            device, _matrix_chains(shape, groups), buffers, 2 * shape.m * shape.n * shape.k * products
        )


def memory(device: Device, size: int) -> Iterator[Probe]:
    groups = min(size // 2, device.binding_bytes) // (16 * _THREADS)
    shader = Shader("Copies a buffer")
    shader.buffer("given", "vec4<u32>")
    shader.buffer("copied", "vec4<u32>", writable=True)
    with shader.main(_THREADS, groups):
        shader.line(f"copied[group * {_THREADS}u + thread] = given[group * {_THREADS}u + thread];")
    gpu, each = gpu_of(device), 16 * _THREADS * groups
    first, second = gpu.buffer(each), gpu.buffer(each)
    # Memory that was never written may all be one page of zeros.
    gpu.submit(gpu.encode([gpu.bind(shader.launch(), {"given": second, "copied": first}, {})]))
    yield _probe(device, shader.launch(), {"given": first, "copied": second}, 2 * each)


def _vector_chains(device: Device, groups: int, *, integer: bool) -> Launch:
    """Each step is four multiply-adds for each sum."""
    shader, names = Shader("Chains of multiply-adds"), [f"sum{chain}" for chain in range(_CHAINS)]
    shader.buffer("sums", "i32" if integer else "vec4<f32>", writable=True)
    if integer:
        declare_dot(shader, device)
    step = (
        "{0} += dot4(bitcast<u32>({0}), bitcast<u32>(factor));" if integer else "{0} = fma({0}, factor, {0});"
    )
    with shader.main(_THREADS, groups):
        shader.line("let factor = sums[thread];")
        shader.line(*(f"var {name} = sums[thread ^ {number + 1}u];" for number, name in enumerate(names)))
        with shader.block(f"for (var step = 0u; step < {shader.size('steps', _STEPS // 8)}; step++)"):
            shader.line(*(step.format(name) for name in names * 8))
        shader.line(f"sums[thread] = {' + '.join(names)};")
    return shader.launch()


def _matrix_chains(shape: MatrixShape, groups: int) -> Launch:
    shader, names = Shader("Chains of subgroup-matrix products"), [f"sum{chain}" for chain in range(_CHAINS)]
    declare_matrices(shader, shape)
    shader.buffer("sums", "u32", writable=True)
    cells = shape.m * shape.n
    shader.declare(f"var<workgroup> cells: array<u32, {_CHAINS * cells}>;")
    with shader.main(_THREADS, groups):
        shader.line("cells[thread] = sums[thread];", "workgroupBarrier();")
        shader.line(f"let right = subgroupMatrixLoad<Right, col_major>(&cells, 0u, {shape.n}u);")
        for number, name in enumerate(names):
            load = f"subgroupMatrixLoad<Left, row_major>(&cells, {number * cells}u, {shape.n}u)"
            shader.line(f"let left_of_{name} = {load};", f"var {name} = Sums();")
        with shader.block(f"for (var step = 0u; step < {shader.size('steps', _STEPS)}; step++)"):
            shader.line(*(f"{x} = subgroupMatrixMultiplyAccumulate(left_of_{x}, right, {x});" for x in names))
        for number, name in enumerate(names):
            shader.line(f"subgroupMatrixStore<row_major>(&cells, {number * cells}u, {name}, {shape.n}u);")
        shader.line("workgroupBarrier();", f"sums[thread] = cells[(thread * p.groups) % {_CHAINS * cells}u];")
    return shader.launch()


def _probe(device: Device, launch: Launch, buffers: Mapping[str, Any], work: float) -> Probe:
    gpu = gpu_of(device)
    dispatch = gpu.bind(launch, buffers, {})

    def call() -> None:
        assert gpu.tape is not None  # The timer records it.
        gpu.tape.append(dispatch)

    return Probe(call, work)
