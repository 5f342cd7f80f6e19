"""The operators of a Hugging Face model. Only its config is read: no weights, and none of its own code."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch
import transformers

from tilewright.plan.dimensions import bind_dimensions
from tilewright.plan.fx.nodes import operation
from tilewright.plan.fx.recording import record
from tilewright.plan.fx.sites import OPERATIONS, find_sites
from tilewright.plan.model import Model, depth_first
from tilewright.problem.dtypes import PRODUCT_FLOATS, dtype_named
from tilewright.problem.errors import InputError

Axes = tuple[str | int, ...]


def transformer_model(name: str, given: Mapping[str, int], dtype: str | None) -> Model:
    module = _empty_module(_config(name), dtype)
    axes, defaults = _input_axes(module)
    names = dict.fromkeys(axis for shape in axes.values() for axis in shape if isinstance(axis, str))
    if "decoder_sequence" in names and "sequence" in given:
        defaults["decoder_sequence"] = given["sequence"]
    sizes, notices = bind_dimensions(list(names), given, defaults)
    if getattr(module.config, "auto_map", None):
        notices.append(
            f"the model's own code is never run, so this is {type(module).__name__} of transformers"
        )
    if empty := [dimension for dimension, size in sizes.items() if size == 0]:
        raise InputError(f"--shape: {empty[0]} must be at least 1")
    inputs: dict[str, Any] = {
        argument: torch.empty(
            [sizes[axis] if isinstance(axis, str) else axis for axis in shape],
            dtype=torch.long if argument.endswith("_ids") else module.dtype,
            device="meta",
        )
        for argument, shape in axes.items()
    }
    if "use_cache" in inspect.signature(module.forward).parameters:
        inputs["use_cache"] = False
    for part in module.modules():  # In transformers 4, this reads the tokens, which have no values here.
        vars(part)["warn_if_padding_and_no_attention_mask"] = lambda *_: None
    try:
        graph, constants = record(module, inputs)
    except Exception as error:
        shape = ",".join(f"{dimension}={size}" for dimension, size in sizes.items())
        raise InputError(
            f"{type(module).__name__} cannot be traced at {shape}: {_first_line(error)}. "
            "If that shape is right, export the model to ONNX, and plan that file"
        ) from None
    sites = {site.node: site for site in find_sites(graph, constants)}
    order = depth_first([graph.output_node(), *graph.nodes], lambda node: node.all_input_nodes)
    if others := [
        node.meta["label"] for node in order if operation(node) in OPERATIONS and node not in sites
    ]:
        notices.append(
            f"left out {len(others)} that no operator of ours can replace; the first is {others[0]}"
        )
    return Model(name, sizes, tuple(sites[node].case for node in order if node in sites), tuple(notices))


def _config(name: str) -> Any:
    try:
        members, _ = transformers.PretrainedConfig.get_config_dict(name)
    except Exception as error:  # The hub's client raises its own errors, and those of its HTTP library.
        raise InputError(f"no such file, and no model's config could be read: {_first_line(error)}") from None
    kind = members.get("model_type")
    if not isinstance(kind, str) or kind not in transformers.CONFIG_MAPPING:
        why = "needs the model's own code, which is never run" if "auto_map" in members else "is not known"
        raise InputError(
            f"its model_type, {kind!r}, {why} (transformers is {transformers.__version__}); "
            "export the model to ONNX, and plan that file"
        )
    # A config can name an attention kernel on the hub, which transformers would fetch and run.
    members = {key: value for key, value in members.items() if not key.endswith("_implementation_internal")}
    try:
        return transformers.CONFIG_MAPPING[kind].from_dict(members, attn_implementation="eager")
    except Exception as error:
        raise InputError(f"its config is not valid: {_first_line(error)}") from None


def _empty_module(config: Any, dtype: str | None) -> Any:
    """The class that the weights were saved from, with its head, if transformers has it."""
    named = str(getattr(config, "dtype", None) or "float32").removeprefix("torch.")
    if (element := dtype_named(dtype or named)) not in PRODUCT_FLOATS:
        raise InputError(f"--dtype is f32, f16, bf16 or f64 for such a model, not {element}")
    # Fused attention would hide two products in each layer.
    options = {"attn_implementation": "eager", "dtype": getattr(torch, element.name)}
    saved_as = getattr(transformers, str((config.architectures or [""])[0]), None)
    try:
        with torch.device("meta"):
            if isinstance(saved_as, type) and issubclass(saved_as, transformers.PreTrainedModel):
                return saved_as._from_config(config, **options).eval()
            return transformers.AutoModel.from_config(config, trust_remote_code=False, **options).eval()
    except Exception as error:
        raise InputError(f"transformers cannot build it: {_first_line(error)}") from None


def _input_axes(module: Any) -> tuple[dict[str, Axes], dict[str, int]]:
    """The inputs of one pass, and the sizes that the config implies."""
    config, defaults = module.config, dict[str, int]()
    vision = getattr(config, "vision_config", None) or getattr(config, "encoder", None) or config
    if side := getattr(vision, "image_size", None):
        defaults["height"], defaults["width"] = (side, side) if isinstance(side, int) else side[:2]
    if positions := getattr(config, "max_source_positions", None):
        defaults["frames"] = 2 * positions
    known: dict[str, Axes] = {
        "input_ids": ("batch", "sequence"),
        "decoder_input_ids": ("batch", "decoder_sequence"),
        "pixel_values": ("batch", getattr(vision, "num_channels", 3), "height", "width"),
        "input_features": ("batch", getattr(config, "num_mel_bins", 80), "frames"),
        "input_values": ("batch", "samples"),
    }
    if (main := module.main_input_name) not in known:
        raise InputError(f"its input is {main}, whose shape is not known here; plan an ONNX export of it")
    parameters = inspect.signature(module.forward).parameters
    wanted = [main]
    if config.is_encoder_decoder and "decoder_input_ids" in parameters:
        wanted.append("decoder_input_ids")
    if hasattr(config, "vision_config") and "pixel_values" in parameters and not module.can_generate():
        wanted.append("pixel_values")
    return {name: known[name] for name in wanted}, defaults


def _first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
