"""Uploading an export to the Hugging Face hub."""

import logging
import shlex
from pathlib import Path

from huggingface_hub import HfApi, get_token
from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

from wean.errors import WeanError

logger = logging.getLogger(__name__)

# transformers would load an earlier upload's adapter, or its single file in place of new shards.
_EARLIER_WEIGHTS = ["config.json", "model*.safetensors", "model.safetensors.index.json"]
_EARLIER_WEIGHTS += ["adapter_config.json", "adapter_model.safetensors"]


def require_pushable(repository: str) -> None:
    try:
        validate_repo_id(repository)
    except ValueError:
        raise WeanError(f"--push {repository!r}: name a repository, as in you/model.") from None
    if not get_token():
        raise WeanError("--push needs a token. Run hf auth login, or set HF_TOKEN.")


def push(directory: Path, repository: str, *, public: bool, replaces_weights: bool) -> str:
    """Returns the repository's address. One that exists is not made public or private."""
    hub = HfApi()
    try:
        address = hub.create_repo(repository, private=not public, exist_ok=True)
        is_private = hub.model_info(address.repo_id).private
        if not (is_private or public):
            raise WeanError(f"{address.repo_id} is public. Pass --public, or name another.")
        if is_private and public:
            logger.warning(f"{address.repo_id} was private already, and stays so.")
        logger.info(f"Uploading to {address}.")
        hub.upload_folder(
            repo_id=address.repo_id,
            folder_path=directory,
            delete_patterns=_EARLIER_WEIGHTS if replaces_weights else None,
            commit_message="Upload a model trained with wean",
        )
    except Exception as error:  # The hub's errors and its HTTP client's have no base in common.
        cause = " ".join(str(error).split())
        again = shlex.join(
            ["hf", "upload", repository, str(directory), *["--private"] * (not public)]
        )
        # That command would upload to a public repository without asking.
        advice = "" if isinstance(error, WeanError) else f"\nTo try again, run: {again}"
        raise WeanError(
            f"The export is in {directory}, but was not uploaded. {cause}{advice}"
        ) from error
    return str(address)
