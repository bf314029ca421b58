"""What a new adapter trains: the layers that text passes through, experts, and unlearned tokens."""

import logging
import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from peft import LoraConfig
from torch import nn
from transformers.pytorch_utils import Conv1D

from wean.errors import WeanError, suggestion
from wean.models.load import is_recurrent, stacked_experts, unwrap
from wean.runs.environment import sharding_asked_for
from wean.settings import DEFAULT_LORA_RANK, WeightSettings

logger = logging.getLogger(__name__)

_NOT_FOR_TEXT = re.compile("vision|visual|audio|multi_modal|connector")
# Two rows of the output layer are twins when they are this close, beside the usual distance.
_TWIN_DISTANCE = 0.1
_ROW_BATCH_SIZE = 8192


def adapter_config(model: Any, settings: WeightSettings, controls: Mapping[str, int]) -> LoraConfig:
    """`controls` are the control tokens that the replies hold."""
    rank = settings.lora_rank or DEFAULT_LORA_RANK
    alpha: Any = settings.lora_alpha or 2 * rank
    layers = [name for name, _ in model.named_modules() if not _NOT_FOR_TEXT.search(name)]
    experts = [name for name in stacked_experts(model) if not _NOT_FOR_TEXT.search(name)]
    if targets := settings.lora_targets:
        for target in targets:
            if not _named(layers + experts, [target]):
                nearest = suggestion(target, {name.rpartition(".")[2] for name in layers + experts})
                raise WeanError(f"--lora-targets: the model has no layer {target!r}.{nearest}")
        experts = _named(experts, targets)
    modules = [target for target in targets if _named(layers, [target])]
    return LoraConfig(
        task_type="CAUSAL_LM",
        r=rank,
        lora_alpha=alpha,
        target_modules=modules if targets else "all-linear",
        target_parameters=experts or None,
        exclude_modules=_not_to_adapt(model, targets) or None,
        trainable_token_indices=_token_rows(model, targets, controls),
        fan_in_fan_out=any(isinstance(module, Conv1D) for module in model.modules()),
    )


def _named(names: Sequence[str], targets: Sequence[str]) -> list[str]:
    endings = tuple(f".{target}" for target in targets)
    return [name for name in names if f".{name}".endswith(endings)]


def _not_to_adapt(model: nn.Module, targets: Sequence[str]) -> list[str]:
    """Layers that text never reaches, and one that state-space kernels read past its adapter."""
    if targets:
        named = _named([name for name, _ in model.named_modules()], targets)
        return list(filter(_NOT_FOR_TEXT.search, named))
    stateful = is_recurrent(model)
    return [
        name
        for name, module in model.named_modules()
        if isinstance(module, nn.Linear)
        and (_NOT_FOR_TEXT.search(name) or (stateful and name.endswith(".out_proj")))
    ]


def _token_rows(
    model: Any, targets: Sequence[str], controls: Mapping[str, int]
) -> dict[str, list[int]] | None:
    """The rows of the output layer that must be trained beside the adapter."""
    first, last = model.get_input_embeddings(), model.get_output_embeddings()
    # The processes of a sharded model do not all hold the weights, and would disagree.
    if last is None or sharding_asked_for():
        return None
    format_cell_name = {module: name for name, module in model.named_modules()}
    # PEFT trains the rows of tied layers together, through the first.
    layer = format_cell_name[first if first.weight is last.weight else last]
    if _named([layer, format_cell_name[last]], targets) or not (
        tokens := _unlearnable(last, controls)
    ):
        return None
    logger.info(
        f"The model has never learned to write {', '.join(tokens)}, which LoRA alone cannot "
        "teach it, so those rows of its output layer are trained too."
    )
    return {layer: [controls[token] for token in tokens]}


def warn_if_it_cannot_stop(model: nn.Module, stop: int) -> None:
    """For a model whose adapter wean did not choose, or that is sharded."""
    last = unwrap(model).get_output_embeddings()
    if last is None or any(weight.requires_grad for weight in last.parameters()):
        return
    if not hasattr(last, "token_adapter") and _unlearnable(last, {"stop": stop}):
        logger.warning(
            f"The model has never learned to write its stop token (id {stop}), and this adapter "
            "cannot teach it that, so its replies may not end. Adapt lm_head too."
        )


@torch.no_grad()
def _unlearnable(output: Any, tokens: Mapping[str, int]) -> list[str]:
    """Those whose row of the output layer has a twin, as a base model's chat tokens have.

    Whatever the layers below learn, such a token stays no likelier than its twins.
    """
    weight_VD = output.weight
    names = [name for name, index in tokens.items() if index < len(weight_VD)]
    if not (names and weight_VD.is_floating_point()) or weight_VD.is_meta:
        return []
    embeddings_TD = weight_VD[[tokens[name] for name in names]].float()
    parts = weight_VD.split(_ROW_BATCH_SIZE)
    distances_TV = torch.cat([torch.cdist(embeddings_TD, part.float()) for part in parts], dim=1)
    nearest_T = distances_TV.kthvalue(2).values  # The first is the token itself.
    has_twin_T = nearest_T < _TWIN_DISTANCE * distances_TV.median(1).values
    return [name for name, has_twin in zip(names, has_twin_T.tolist(), strict=True) if has_twin]
