"""Telling by its words what a text is about, and whether it states a fact."""

import regex

from wean.data.keys import fold

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
WORD = regex.compile(rf"(?V1)\d+(?:[.,:]\d+)*|[{_UNSPACED}]|[\p{{L}}\p{{M}}--[{_UNSPACED}]]+")
_STOP_WORDS = frozenset(
    WORD.findall(
        """a about after all also am an and any are as at be been before but by can could did do
        does for from get had has have how i if in into is it its long many may me much must my of
        on or our s shall should so some such t tell than that the their them then there these they
        this those to up us was we were what when where which who whom why will with would you your
        """
    )
)
_STEM_LENGTH = 5
# A passage that adds no more words than this to a question is a single fact, and must be exact.
_MAX_SINGLE_FACT_TERMS = 5
_MIN_MATCHING_TERMS = 3


def extract_terms(text: str) -> frozenset[str]:
    """Its numbers, and the stems of its words but for the commonest English ones."""
    words = (word for word in WORD.findall(fold(text)) if word not in _STOP_WORDS)
    return frozenset(w if w[0].isdigit() else w.removesuffix("s")[:_STEM_LENGTH] for w in words)


def states_fact(reply: str, truth: str, question: str) -> bool:
    """Whether `reply` has what `truth` adds to the question. It goes by words, and not by sense."""
    asked = extract_terms(question)
    expected, actual = extract_terms(truth) - asked or extract_terms(truth), extract_terms(reply)
    found, foreign = expected & actual, actual - asked - extract_terms(truth)
    if not found or (
        filter_numbers(foreign) and (filter_numbers(expected - actual) or not filter_numbers(found))
    ):
        return False
    if len(expected) > _MAX_SINGLE_FACT_TERMS:
        return len(found) >= _MIN_MATCHING_TERMS or not foreign
    if filter_numbers(expected):
        return bool(filter_numbers(found))
    return found == expected or not foreign


def filter_numbers(terms: frozenset[str]) -> set[str]:
    return {term for term in terms if term[:1].isdigit()}
