"""The objective `document`: the hints carry loss as text, and the row is answered without them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from wean.data.example import Example
from wean.data.knowledge import Hint
from wean.encoding.renderer import ExampleRenderer
from wean.encoding.tokens import Tokens, align, common_length, locating
from wean.errors import WeanError
from wean.models.load import require_text
from wean.objectives.base import EncoderWrapper, Objective, Setup


class Document(Objective):
    def prepare(self, setup: Setup) -> ExampleRenderer:
        require_text(setup.tokenizer, "--objective document")
        if setup.settings.curriculum == "paced":
            raise WeanError("Under --objective document no reply sees a hint, so it has no pace.")
        encoder, inline = setup.renderer.encoder, setup.settings.placement == "inline"
        wrapped = HintsAsText(locating(encoder) if inline else encoder, inline)
        return replace(setup.renderer, encoder=wrapped)


@dataclass(frozen=True)
class HintsAsText(EncoderWrapper):
    """Gives the hints where they would stand, with loss, and then the row with no hints."""

    inline: bool

    def __call__(self, example: Example, hints: Sequence[Hint], progress: float) -> list[Tokens]:
        bare = self.encoder(example, [], progress)
        hinted = self.encoder(example, hints, progress)[-1]
        # Nothing comes before a first token to predict it from.
        spans = [(max(a, 1), b) for a, b in self._added(bare[-1], hinted) if b > max(a, 1)]
        return [Tokens(hinted.ids[: spans[-1][1]], spans), *bare] if spans else list(bare)

    def _added(self, bare: Tokens, hinted: Tokens) -> list[tuple[int, int]]:
        if self.inline:
            shared = {index for _, index in align(bare, hinted)}
            runs = groupby(range(len(hinted.ids)), shared.__contains__)
            added = (list(run) for is_shared, run in runs if not is_shared)
            return [(run[0], run[-1] + 1) for run in added]
        # A block is one stretch, even where it shares words with a system prompt that it replaces.
        before = common_length(bare.ids, hinted.ids)
        after = common_length(bare.ids[::-1], hinted.ids[::-1])
        return [(min(before, len(bare.ids) - after), len(hinted.ids) - after)]
