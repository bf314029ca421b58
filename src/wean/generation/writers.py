"""The model that writes samples, as a `TextGenerator`: the base model, or --writer."""

from functools import cache

from wean.data.completion import EMPTY_COMPLETION, Completion, GenerationRequest, TextGenerator
from wean.generation.local import LocalGenerator
from wean.generation.remote import RemoteGenerator, get_writer_host
from wean.models.encoding import Encoding
from wean.models.load import load_to_run
from wean.packing.batcher import Batcher
from wean.runs.directory import find_model
from wean.settings import TrainSettings


def wrap_local_generator(generator: LocalGenerator) -> TextGenerator:
    """A prompt that is too long for the model gets an empty completion."""

    def generate_texts(request: GenerationRequest) -> list[Completion]:
        examples = [e for e in request.examples if generator.can_read(e.answered("?"))]
        replies = generator.replies(
            examples,
            request.max_new_tokens,
            with_hints=True,
            temperature=request.temperature,
            seed=request.seed,
        )
        completions = dict(zip(examples, replies, strict=True))
        return [completions.get(example, EMPTY_COMPLETION) for example in request.examples]

    return generate_texts


def open_writer(name: str, settings: TrainSettings) -> TextGenerator:
    """The writer is loaded or contacted only at the first request."""

    @cache
    def load_writer() -> TextGenerator:
        if get_writer_host(name):
            return RemoteGenerator(name, settings)
        unlimited = settings.model_copy(update={"max_length": None, "prompt_format": "auto"})
        renderer = Encoding.load(name, unlimited, [], None).with_context(unlimited, [])
        model = load_to_run(find_model(name)[0], unlimited)
        return wrap_local_generator(
            LocalGenerator(model, Batcher(model, settings.packing), renderer)
        )

    return lambda request: load_writer()(request)
