"""A chain of dependent operations, whose time depends on the device's clock alone."""

from tilewright.backends.webgpu.runtime.program import Launch

_SOURCE = """\
@group(0) @binding(0) var<uniform> steps: u32;
@group(0) @binding(1) var<storage, read_write> baton: array<u32>;

@compute @workgroup_size(32)
fn main(@builtin(local_invocation_index) thread: u32) {
    var x = thread + 1u;
    for (var step = 0u; step < steps; step++) {
        x = (x ^ (x >> 15u)) * 2654435761u;
    }
    if (thread == 0u) {
        baton[0] = x;
    }
}
"""

PROBE = Launch(_SOURCE, bindings=(), sizes={"steps": 16384}, scalars=(), groups=1)
