"""A user's program beside an exported module, where Tilewright cannot be imported.

`run` makes the calls of calls.json. `compile ARCH` compiles each call's kernels for an absent GPU.
"""

import json
import sys
from pathlib import Path

sys.modules["tilewright"] = None
sys.path.insert(0, ".")

import torch  # noqa: E402
import tuned  # noqa: E402

PLACE = "cuda" if torch.cuda.is_available() else "cpu"


def viewed(memory, layout):
    return (
        memory.to(PLACE).view(getattr(torch, layout["dtype"])).as_strided(layout["shape"], layout["strides"])
    )


def loaded(name, role, layout):
    return viewed(torch.frombuffer(bytearray(Path(f"{name}.{role}").read_bytes()), dtype=torch.uint8), layout)


def result(call, t, out=None):
    if call["op"] == "Gemm":
        options = {key: call[key] for key in ("alpha", "beta", "trans_a", "trans_b", "activation")}
        options |= {"residual": t["residual"]} if "residual" in t else {}
        return tuned.gemm(t["a"], t["b"], t.get("bias"), **options, out=out)
    if call["op"] == "MatMulInteger":
        return tuned.matmul_integer(t["a"], t["b"], t.get("a_zero"), t.get("b_zero"), out=out)
    if call["op"] == "MatMul":
        return tuned.matmul(t["a"].mT.contiguous().mT, t["b"], out=out)  # Not the layout that was tuned.
    return tuned.trilu(t["a"], call["diagonal"], upper=call["upper"], out=t["a"])  # In place.


def run():
    for call in json.loads(Path("calls.json").read_text()):
        out = call["tensors"].pop("out")
        tensors = {role: loaded(call["name"], role, layout) for role, layout in call["tensors"].items()}
        memory = torch.zeros(out["bytes"], dtype=torch.uint8, device=PLACE)
        target = viewed(memory, out)
        target.copy_(result(call, tensors, target if "bias" in tensors else None))
        Path(f"{call['name']}.out").write_bytes(memory.cpu().numpy().tobytes())
    try:
        tuned.matmul(torch.ones(3, 4, device=PLACE), torch.ones(4, 5, device=PLACE))
    except ValueError as error:
        print(error)


def compile_for(architecture):
    programs = [call.programs.get(architecture, call.programs["portable"]) for call in tuned.CALLS]
    print(json.dumps([[kernel.compile(architecture).asm["ptx"] for kernel in p.kernels] for p in programs]))


if __name__ == "__main__":
    run() if sys.argv[1] == "run" else compile_for(sys.argv[2])
