"""A Hugging Face language model after `tilewright.torch.quantize`: its memory, its error and its speed.

The error is against a twin whose float32 Linear layers hold the dequantised weights.
"""

import argparse
import copy
import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import tilewright.torch

PROMPT = "The three most important things to know about floating-point numbers are"
TOKENS = 32


def twin_of(model: torch.nn.Module, original: torch.nn.Module) -> torch.nn.Module:
    twin, widened = copy.deepcopy(original).float(), copy.deepcopy(model).float()
    for theirs, ours in zip(twin.modules(), widened.modules(), strict=True):
        if type(theirs) is torch.nn.Linear:
            theirs.weight = torch.nn.Parameter(ours.weight.contiguous())
    return twin


def milliseconds_per_token(model: torch.nn.Module, prompt: torch.Tensor) -> float:
    times = []
    for _ in range(4):
        start = time.perf_counter()
        model.generate(prompt, min_new_tokens=TOKENS, max_new_tokens=TOKENS, do_sample=False)  # type: ignore[operator]
        times.append(time.perf_counter() - start)
    return 1000 * min(times) / TOKENS


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--device", default="cpu")
    given = parser.parse_args()
    prompt = AutoTokenizer.from_pretrained(given.model)(PROMPT, return_tensors="pt").input_ids.to(
        given.device
    )
    print("type      Linear bytes of bf16's  logits' error  ms per token: before, after")
    for dtype in (torch.float32, torch.bfloat16):
        original = AutoModelForCausalLM.from_pretrained(given.model, dtype=dtype).to(given.device).eval()
        before_ms = milliseconds_per_token(original, prompt)
        model = tilewright.torch.quantize(copy.deepcopy(original))
        layers = [
            x for x in zip(original.modules(), model.modules(), strict=True) if type(x[0]) is torch.nn.Linear
        ]
        held = sum(part.nbytes for _, layer in layers for part in layer.buffers())
        share = held / sum(2 * layer.weight.numel() for layer, _ in layers)
        exact = twin_of(model, original)(prompt).logits
        error = (model(prompt).logits - exact).norm() / exact.norm()
        name, after_ms = str(dtype).removeprefix("torch."), milliseconds_per_token(model, prompt)
        print(f"{name:9} {share:22.3f}  {error:13.1e}  {before_ms:.1f}, {after_ms:.1f}")


if __name__ == "__main__":
    main()
