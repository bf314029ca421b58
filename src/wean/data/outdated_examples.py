"""In an update, finding the examples that the new sources contradict."""

import logging
from collections.abc import Collection, Sequence

from wean.data.example import Example, hash_example, split_sides
from wean.data.fact_diff import FactDiff
from wean.data.facts import get_value
from wean.data.keys import KeyIndex, fold
from wean.data.passages import Passages
from wean.errors import format_count, format_list

logger = logging.getLogger(__name__)


class OutdatedExampleFilter:
    def __init__(
        self, diff: FactDiff, old_digests: Collection[str], excluded_digests: Collection[str]
    ) -> None:
        """The digests are of the earlier run's examples, and of those that it left out."""
        self._diff, earlier, knowledge = diff, diff.earlier_facts, diff.facts.knowledge
        self._old_digests = set(old_digests)
        self._excluded_digests = set(excluded_digests)
        current_names = {name for name, _ in knowledge.keys}
        removed_names = {name for name, _ in earlier.knowledge.keys} - current_names
        # With the current names, so that "Aurora Kettle Mini" is not taken for "Aurora Kettle".
        names = [*((name, 0) for name in current_names), *((name, 1) for name in removed_names)]
        self._name_index = KeyIndex(names, knowledge.rules)
        self._old_passages = Passages(earlier.knowledge.shared_hints)
        self._passage_texts = {fold(p.text) for p in Passages(knowledge.shared_hints)}
        self._changed_value_index = KeyIndex(
            (value, n) for n, values in diff.old_values.items() for value in values
        )

    def filter_examples(self, examples: Sequence[Example]) -> list[Example]:
        """Return the examples that are still true, and warn of the others."""
        causes = {example: cause for example in examples if (cause := self._find_cause(example))}
        for cause in dict.fromkeys(causes.values()):
            rows = [example.row for example, its_cause in causes.items() if its_cause == cause]
            logger.warning(
                f"{examples[0].source}: {format_count(len(rows), 'example')} left out, for "
                f"{cause}: row{'s' * (len(rows) > 1)} {format_list(rows, 20)}."
            )
        return [example for example in examples if example not in causes]

    def _find_cause(self, example: Example) -> str | None:
        (questions, answers), digest = split_sides(example), hash_example(example)
        if digest in self._excluded_digests:
            return "contradicting an earlier version of the sources"
        for start, end, is_removed in self._name_index.find(f"{questions} {answers}"):
            if is_removed == [1]:
                return f"naming {f'{questions} {answers}'[start:end]}, which has been removed"
        if not example.is_answered:
            return None
        is_old = digest in self._old_digests
        if any(hint.key for hint in example.own_hints):
            return self._find_changed_cell(example, answers, is_old=is_old)
        for start, end, fact_ids in self._changed_value_index.find(questions) if is_old else ():
            keys = {self._diff.facts.facts[n].hint.key for n in fact_ids}
            if keys & {hint.key for hint in self._diff.facts.knowledge.matching(answers)}:
                return f"looking up the old value {questions[start:end]!r}"
        for passage in (
            self._old_passages.find_nearest(f"{questions} {answers}")[:1] if is_old else ()
        ):
            is_about = self._old_passages.is_about(questions, passage)
            depends_on_passage = is_about or passage.is_stated_in(answers, questions)
            if depends_on_passage and fold(passage.text) not in self._passage_texts:
                return "resting on a passage that has changed or gone"
        return None

    def _find_changed_cell(self, example: Example, answers: str, *, is_old: bool) -> str | None:
        old_values = self._diff.old_values
        for hint in example.own_hints:
            if hint.position not in old_values:
                continue
            cells = [h for h in example.own_hints if h.key == hint.key]
            values = [*map(get_value, cells), *old_values[hint.position]]
            matches = KeyIndex((value, n) for n, value in enumerate(values)).find(answers)
            name = self._diff.facts.format_fact(hint.position)
            if any(min(match.positions) >= len(cells) for match in matches):
                return f"giving the old value of {name}"
            # The answer was written under the old table, and the new one cannot verify it.
            if is_old and not matches:
                return f"resting on the old value of {name}"
        return None
