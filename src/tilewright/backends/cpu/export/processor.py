"""What the templates need to write the test of whether a processor can run an export's kernels."""

import sys
from typing import Any

from tilewright.backends.cpu.codegen.isa import AMX_REQUEST, ARM_FEATURES, CPUID_BITS, Isa


def processor_facts(needed: Isa) -> dict[str, Any]:
    return {
        "isa": needed,
        "linux": sys.platform == "linux",
        "cpuid_bits": CPUID_BITS,
        "amx_request": AMX_REQUEST if "amx-tile" in needed.features else None,
        "arm_features": {name: known for name, known in ARM_FEATURES.items() if name in needed.features},
    }
