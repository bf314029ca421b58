"""The settings of `wean export`."""

from typing import Literal, Self

from pydantic import Field, model_validator

from wean.setting_types import NameOrPath
from wean.settings import TrustSettings


class ExportSettings(TrustSettings):
    panel = "Export"

    format: Literal["hf", "adapter", "gguf"] = Field(
        "hf", description="hf is the merged model, for transformers and vLLM."
    )
    dtype: Literal["float32", "bfloat16", "float16", "q8_0"] = Field(
        "float32", description="The precision of the weights. q8_0 is for gguf alone."
    )
    device: Literal["auto", "cpu", "cuda", "mps"] = Field(
        "auto", description="Where to measure what half precision costs."
    )
    converter: NameOrPath | None = Field(
        None, description="llama.cpp's convert_hf_to_gguf.py. Default: the one on the PATH."
    )
    push: str | None = Field(None, description="Upload it to this private repository on the hub.")
    public: bool = Field(False, description="Let that repository be public.")

    @model_validator(mode="after")
    def _each_applies(self) -> Self:
        if self.format != "gguf" and (self.dtype == "q8_0" or self.converter):
            given = "--converter" if self.converter else "--dtype q8_0"
            raise ValueError(f"{given} is for --format gguf.")
        if self.public and not self.push:
            raise ValueError("--public is for --push.")
        return self
