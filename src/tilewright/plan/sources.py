"""From the MODEL that a user names to its operators."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from tilewright.plan.model import Model
from tilewright.problem.errors import InputError, at, require

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_HUB_FILE = re.compile(r"(\w[\w.-]*/\w[\w.-]*)/(.+\.onnx)")


def open_model(name: str, shape: Mapping[str, int], dtype: str | None = None) -> Model:
    """An ONNX file, here or on the hub; or a Hugging Face model, by its folder or its name."""
    with at(name):
        model = _open(name, shape, dtype)
    if not model.operators:
        reasons = "".join(f"; {notice}" for notice in model.notices)
        raise InputError(f"{name}: found no Gemm, MatMul, MatMulInteger or Trilu{reasons}")
    uses, operators = Counter[str](), []
    for case in model.operators:
        uses[case.name] += 1
        number = f"#{uses[case.name]}" if uses[case.name] > 1 else ""
        operators.append(replace(case, name=case.name + number, source=name))
    return replace(model, name=name, operators=tuple(operators))


def _open(name: str, shape: Mapping[str, int], dtype: str | None) -> Model:
    path = Path(name)
    if path.name == "config.json" and path.is_file():
        return _transformer(str(path.parent), shape, dtype)
    if path.is_dir():
        if not (path / "config.json").is_file():
            example = next(path.rglob("*.onnx"), None)
            raise InputError(
                "the folder has no config.json" + (f"; did you mean {example}?" if example else "")
            )
        return _transformer(name, shape, dtype)
    if file := onnx_file(name):
        return _onnx(file, shape, dtype)
    if _HUB_NAME.fullmatch(name) and path.suffix not in (".onnx", ".json"):
        return _transformer(name, shape, dtype)
    raise InputError("no such file or folder")


def onnx_file(name: str) -> Path | None:
    """A file here, or one on the hub, which is then downloaded."""
    path = Path(name)
    if path.is_file():
        return path
    is_local = bool(path.parts) and Path(path.parts[0]).exists()
    return _downloaded(*match.groups()) if not is_local and (match := _HUB_FILE.fullmatch(name)) else None


def _onnx(path: Path, shape: Mapping[str, int], dtype: str | None) -> Model:
    if dtype is not None:
        raise InputError("an ONNX model has its own types, so --dtype does not apply")
    require("an ONNX model", "onnx", "onnx")
    from tilewright.plan.onnx.model import onnx_model

    return onnx_model(path, shape)


def _transformer(name: str, shape: Mapping[str, int], dtype: str | None) -> Model:
    require("a Hugging Face model", "torch", "torch", "transformers")
    from tilewright.plan.fx.transformer import transformer_model

    return transformer_model(name, shape, dtype)


def _downloaded(repository: str, file: str) -> Path:
    require("a file of the Hugging Face hub", "onnx", "huggingface_hub")
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repository, file))
    except Exception as error:  # The client raises its own errors, and those of its HTTP library.
        reason = " ".join(str(error).split())
        raise InputError(f"no such file here, and the Hugging Face hub did not give it: {reason}") from None
