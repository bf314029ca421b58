"""Folders that plain `transformers` loads: a run's `adapter/` and `model/`, and their exports."""

import copy
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from torch import Tensor
from transformers import GenerationConfig, PreTrainedModel, PreTrainedTokenizerBase
from transformers.dynamic_module_utils import custom_object_save
from transformers.integrations.deepspeed import unset_hf_deepspeed_config

from wean.encoding.default_system import with_default_system
from wean.errors import WeanError, out_of_memory_means
from wean.models.load import is_quantised, read_adapter_config, unwrap
from wean.models.merging import build_checkpoint
from wean.models.origin import Origin
from wean.models.portable import editing, iterate_configs, spell_config, spell_tokenizer
from wean.models.tensors import Weights, write_checkpoint
from wean.runs.atomic import replacing
from wean.runs.directory import Run, from_anywhere


def export(
    model: Any,
    load_base: Callable[[torch.dtype], PreTrainedModel] | None,
    tokenizer: PreTrainedTokenizerBase,
    run: Run,
    gathered: dict[str, Tensor] | None,
) -> None:
    """Write `adapter/` if there is one, and then `model/`.

    Args:
        load_base: None for a model that is the user's own object.
        gathered: The trained weights of a sharded model.
    """
    inner = unwrap(model)
    origin = Origin.fetch(inner.name_or_path, getattr(inner.config, "_commit_hash", None))
    system, generation = get_template_system_prompt(run.config), model.generation_config
    if isinstance(model, PeftModel):
        with replacing(run.adapter_dir) as draft:
            model.save_pretrained(str(draft), state_dict=gathered)
            if inner.name_or_path:
                name_base(draft, inner.name_or_path)
            generation.save_pretrained(draft)
            write_tokenizer(draft, tokenizer, system, origin)
    try:
        with (
            out_of_memory_means("The model could not be merged."),
            replacing(run.model_dir) as draft,
        ):
            if load_base and _needs_its_base(model, origin, sharded=gathered is not None):
                unset_hf_deepspeed_config()  # Or ZeRO-3 would shard this one too.
                model, gathered = with_adapter(load_base(origin.dtype), run.adapter_dir), None
            write_model(draft, model, origin, torch.float32, gathered)
            generation.save_pretrained(draft)
            write_tokenizer(draft, tokenizer, system, origin)
    except WeanError as error:
        if run.adapter_dir.is_dir():
            error.args = (f"{error}\nThe adapter is saved, and wean export can merge it.",)
        raise


def _needs_its_base(model: Any, origin: Origin, *, sharded: bool) -> bool:
    """Whether the weights under the adapter are in pieces, or were rounded as they were loaded."""
    if not isinstance(model, PeftModel) or is_quantised(model):
        return False
    return sharded or model.get_input_embeddings().weight.dtype not in (torch.float32, origin.dtype)


def get_template_system_prompt(config: Mapping[str, Any]) -> str | None:
    """The run's system prompt, if a chat template is the place for it."""
    return None if config.get("prompt_format") == "plain" else config.get("system")


def with_adapter(base: PreTrainedModel, adapter: Path) -> PeftModel:
    base.generation_config = GenerationConfig.from_pretrained(adapter)
    config = read_adapter_config(adapter)
    return PeftModel.from_pretrained(base, adapter, config=config, torch_device=str(base.device))


def name_base(adapter: Path, base: str) -> None:
    with editing(adapter / "adapter_config.json") as config:
        config["base_model_name_or_path"] = from_anywhere(base)


def write_model(
    directory: Path,
    model: Any,
    origin: Origin,
    dtype: torch.dtype,
    gathered: Mapping[str, Tensor] | None = None,
) -> None:
    """Its config and its weights, with any adapter merged in."""
    config, weights = build_checkpoint(model, gathered)
    directory.mkdir(exist_ok=True)
    if unwrap(model).is_remote_code():
        custom_object_save(unwrap(model), directory, config=config)  # type: ignore[arg-type]
    config.save_pretrained(directory)
    write_weights(directory, weights, origin, dtype)


def write_weights(directory: Path, weights: Weights, origin: Origin, dtype: torch.dtype) -> None:
    """Into a folder that has its config.json already."""
    with editing(directory / "config.json") as config:
        spell_config(config)
        for part in iterate_configs(config):
            if part is config or "dtype" in part:
                part["dtype"] = str(dtype).removeprefix("torch.")
    every = {**weights, **origin.spare_weights(weights, config)}
    dtypes = {name: torch.float32 if origin.needs_float32(name) else dtype for name in every}
    write_checkpoint(directory, {name: weight.to(dtypes[name]) for name, weight in every.items()})


def write_tokenizer(
    directory: Path, tokenizer: PreTrainedTokenizerBase, system: str | None, origin: Origin
) -> None:
    """With the base's other files, which servers and converters look for."""
    with_default_system(tokenizer, system).save_pretrained(directory)
    spell_tokenizer(directory, origin)
    origin.copy_files(directory)


def make_savable(model: PreTrainedModel) -> None:
    """transformers loads settings that it will not save, such as a temperature with no sampling."""
    original, valid = model.generation_config, GenerationConfig()
    # Two passes, since one setting may be valid only beside a later one.
    for name in [*vars(original), *vars(original)]:
        setattr(trial := copy.copy(valid), name, getattr(original, name))
        with suppress(ValueError):
            trial.validate(strict=True)
            valid = trial
    model.generation_config = valid
