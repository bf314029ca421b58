"""A run's model in each format. The run itself is only read."""

import logging
import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from transformers import GenerationConfig

from wean.data.example import Example
from wean.encoding.default_system import with_default_system
from wean.errors import WeanError, format_count, out_of_memory_means
from wean.exporting.gguf import convert, modelfile
from wean.exporting.rounding import Cost
from wean.exporting.settings import ExportSettings
from wean.exporting.target import MODELFILE, Target
from wean.models.encoding import Encoding
from wean.models.export import (
    get_template_system_prompt,
    name_base,
    with_adapter,
    write_model,
    write_tokenizer,
    write_weights,
)
from wean.models.load import choose_device, load_config, load_model, load_tokenizer
from wean.models.origin import Origin
from wean.models.tensors import INDEX, read, read_stored_tensors, write
from wean.runs.card import is_chat, read_licence, write_card
from wean.runs.directory import IN_MEMORY, Run, get_base_model
from wean.settings import EvaluateSettings

logger = logging.getLogger(__name__)

_ADAPTER = "adapter_model.safetensors"


def ship(
    run: Run,
    target: Target,
    settings: ExportSettings,
    converter: Sequence[str] | None,
    rows: Sequence[Example],
    asking: EvaluateSettings,
) -> Cost | None:
    """Fills `target`, and measures on `rows` what its precision costs."""
    device = choose_device(settings.device)
    trained = Trained(run, settings.trust_remote_code)
    dtype = torch.float32 if settings.dtype == "q8_0" else getattr(torch, settings.dtype)
    with target.draft() as draft:
        directory = draft / "unconverted" if converter else draft
        with out_of_memory_means("Use --format adapter, which needs no merging."):
            save = trained.write_adapter if settings.format == "adapter" else trained.write_merged
            save(directory, dtype)
        if converter:
            logger.info("Converting to GGUF.")
            file = draft / (target.file.name if target.file else "model.gguf")
            convert(converter, directory, file, settings.dtype, target.name)
            (draft / MODELFILE).write_text(trained.modelfile(file.name), encoding="utf-8")
        cost = trained.measure_cost(directory, dtype, device, rows, asking) if rows else None
        if converter:
            shutil.rmtree(directory)
        if not target.file:
            write_card(
                draft,
                run,
                run.result if run.finished else {},
                form=settings.format,
                licence=read_licence(trained.directory) or read_licence(trained.origin.directory),
                name=settings.push or target.name,
                dtype=settings.dtype,
                cost=str(cost) if cost else None,
            )
    return cost


class Trained:
    """What a run has saved: `model/`, `adapter/` or both."""

    def __init__(self, run: Run, trust_remote_code: bool) -> None:
        self.run = run
        self.is_merged = run.model_dir.is_dir()
        self.directory = run.model_dir if self.is_merged else run.adapter_dir
        self.origin = Origin.fetch(get_base_model(run))
        self._trust = trust_remote_code
        self.config = load_config(
            str(self.directory) if self.is_merged else get_base_model(run), self._trust
        )
        self.tokenizer = load_tokenizer(str(self.directory), self.config, self._trust)

    def write_merged(self, directory: Path, dtype: torch.dtype) -> None:
        _copy_settings(self.directory, directory)
        if self.is_merged:
            if not (weights := read_stored_tensors(self.directory)):
                raise WeanError(f"{self.directory} has no weights.")
            write_weights(directory, weights, self.origin, dtype)
        else:
            (directory / "adapter_config.json").unlink()
            model = self.on_its_base(self.run.adapter_dir, self.origin.dtype, "cpu")
            write_model(directory, model, self.origin, dtype)
        write_tokenizer(
            directory, self.tokenizer, get_template_system_prompt(self.run.config), self.origin
        )

    def write_adapter(self, directory: Path, dtype: torch.dtype) -> None:
        _copy_settings(self.run.adapter_dir, directory)
        weights = read(self.run.adapter_dir / _ADAPTER)
        write(directory / _ADAPTER, {name: weight.to(dtype) for name, weight in weights.items()})
        name_base(directory, get_base_model(self.run))
        write_tokenizer(
            directory, self.tokenizer, get_template_system_prompt(self.run.config), self.origin
        )

    def modelfile(self, file: str) -> str:
        system = self.run.config.get("system")
        ends = GenerationConfig.from_pretrained(self.directory).eos_token_id or []
        stops = self.tokenizer.convert_ids_to_tokens([ends] if isinstance(ends, int) else ends)
        tokenizer = with_default_system(self.tokenizer, system)
        return modelfile(file, tokenizer, stops, system, is_chat=is_chat(self.run))

    def measure_cost(
        self,
        exported: Path,
        dtype: torch.dtype,
        device: str,
        rows: Sequence[Example],
        asking: EvaluateSettings,
    ) -> Cost | None:
        """A failure to measure it is no reason to lose the export."""
        name = str(dtype).removeprefix("torch.")
        logger.info(f"Measuring what {name} costs, on {format_count(len(rows), 'row')}.")
        models = [
            partial(self.load, self.directory, torch.float32, device),
            partial(self.load, exported, dtype, device),
        ]
        try:
            with out_of_memory_means("Try --device cpu."):
                encoding = Encoding.from_tokenizer(self.tokenizer, self.config, asking, rows, None)
                return Cost.measure(name, models, rows, encoding, asking)
        except (WeanError, RuntimeError) as error:  # A device may lack an operation in `dtype`.
            logger.warning(f"What rounding costs is not measured. {error}")
            return None

    def on_its_base(self, adapter: Path, dtype: torch.dtype, device: str) -> Any:
        if str(self.run.config["model"]).endswith(IN_MEMORY):
            raise WeanError(f"The base of {self.run.path} was loaded in Python, and may differ.")
        bits = self.run.config.get("quantize")
        base: Any = load_model(
            get_base_model(self.run), dtype, self._trust, quantize=bits, device=device, like=adapter
        )
        return with_adapter(base if bits else base.to(device), adapter)

    def load(self, directory: Path, dtype: torch.dtype, device: str) -> Any:
        """The run's own folder, or an export of it."""
        if (directory / _ADAPTER).is_file():
            return self.on_its_base(directory, dtype, device)
        model: Any = load_model(str(directory), dtype, self._trust)
        return model.to(device)


def _copy_settings(source: Path, target: Path) -> None:
    target.mkdir(exist_ok=True)
    for file in source.iterdir():
        if file.is_file() and file.suffix != ".safetensors" and file.name != INDEX:
            shutil.copyfile(file, target / file.name)
