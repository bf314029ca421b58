"""Finding a table's keys in a text."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Literal, NamedTuple, Self

import regex
lazy import snowballstemmer

from wean.settings import DataSettings

_UNSPACED = (
    r"[\p{Han}\p{Hiragana}\p{Katakana}\u30fc\uff70\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
)
# A key matches a run of whole units: words, gaps and single signs. In a script without spaces
# every character is a unit, so there keys match as substrings.
_UNIT = regex.compile(rf"(?V1)[[\w\xad]--{_UNSPACED}]+|\s+|.\p{{Grapheme_Extend}}*")
_LEGACY_UNIT = regex.compile(_UNIT.pattern.replace(r"\xad", ""))

# Several units that make one number or one word. No key begins or ends within them.
_INDIVISIBLE = regex.compile(
    r"""(?x)
      (?<![\d,\p{Latin}])  # 1,500 and 0,5, but no list such as 4,8,12.
      (?: \d{1,3} (?:,\d{3})++ (?:\.\d+)? | \d++ , \d++ ) (?!,?\d)
    | (?<!\d) (?: \d{4} [-/] \d\d? [-/] \d\d? | \d\d? [-/] \d\d? [-/] \d{4} | \d\d?/\d\d?/\d\d
                | \d\d? (?::\d\d)+ | \d/\d\d? | \d{1,3} (?: (?:'|[\xa0\u202f]) \d{3} )+ ) (?!\d)
    | (?<!\S) [-+\u2212] \d++ (?:[.,]\d++)*+
    | \b \p{L} (?: \.\p{L}\b )++
    | (?<!\d) \d++ (?:\.\d++)++ (?:,\d++)?
    | (?<!\S) \.\d+
    | \b (?i: \p{L}++ (?<=n) ' t | o'\p{L}+ ) \b
    | \b (?! \p{Lu}{2,} ' \p{Ll} )  # "IT's" is a possessive.
      (?i: (?:i|you|he|she|it|we|they|that|there|here|what|who|where|how|let)
           ' (?:s|m|d|re|ve|ll) ) \b
    """.replace("'", "['\u2019]")
)
# Beside an apostrophe only one side is a word: "Ann" in "Ann's", and "eau" in "l'eau".
_CLITIC = regex.compile(
    r"(?<=\w')(?i:s|m|d|re|ve|ll)\b|\b(?i:[cdjlmnst]|qu)(?='\p{L}{3})".replace("'", "['\u2019]")
)

_HYPHENS = str.maketrans(dict.fromkeys("\u2010\u2012\u2013\u2014\u2015\u2212", "-") | {"\xad": ""})
# Copying from a web page or a fixed-width export leaves these on a key.
_UNSEEN_ENDS = regex.compile(r"\A[\s\0\p{Cf}]+|(?<![\s\0\p{Cf}])[\s\0\p{Cf}]++\Z")
_DOTLESS_I = "\u0131"

# Korean writes these onto the word. The first two sets follow a vowel and a consonant.
_AFTER_VOWEL = "가|는|를|와|나|랑|라고|라는|란|라면|라서|라도|예요|야|였어요|였다|였습니다"
_AFTER_CONSONANT = (
    "이|은|을|과|으로|이나|이랑|이라고|이라는|이란|이라면|이라서|이라도|이에요|이야"
    "|이었어요|이었다|이었습니다"
)
_AFTER_ANY = (
    "로|의|에|에서|에선|에게|한테|께|도|만|부터|까지|보다|처럼|마다|들|하고|밖에|조차|마저|뿐|대로"
    "|입니다|입니까|이다|이고|이면|인데|인지|인가요"
)
_PARTICLES = regex.compile(f"({_AFTER_CONSONANT}|{_AFTER_VOWEL}|{_AFTER_ANY}|서|요){{1,3}}")
_ENDS_IN_HANGUL = regex.compile(r"(?r)\p{Hangul}\Z")
_LONGEST_PARTICLES = 16

_LONGEST_MIXED_CODE = 3
_PLURAL_OF_A_CODE = regex.compile(r"(?<=^\p{Lu}{2,})s$")


@dataclass(frozen=True)
class KeyRules:
    case: Literal["auto", "ignore", "exact"] = "auto"
    stem: str | None = None
    """The language whose inflections match."""
    legacy: bool = False
    """The rules of wean 0.1: whole units, in any case."""

    @classmethod
    def from_settings(cls, settings: DataSettings) -> Self:
        # Whoever asks an old run for other rules means today's.
        legacy = settings.legacy_hints and settings.match_case == "auto" and not settings.stem
        return cls(settings.match_case, settings.stem, legacy)


class Match(NamedTuple):
    start: int
    end: int
    positions: list[int]
    """The hints that have this key."""


@dataclass(slots=True)
class _Node:
    children: dict[str, _Node] = field(default_factory=dict)
    spellings: dict[str, list[int]] = field(default_factory=dict)
    """The keys that end here, with the positions of their hints."""


def fold(text: str) -> str:
    """Text without its case, its Unicode form or the curl of its apostrophes."""
    caseless = unicodedata.normalize("NFKC", text).casefold()
    return unicodedata.normalize("NFKC", caseless).replace("\u2019", "'")


def is_code(key: str) -> bool:
    """Whether only its case tells it from a word, as with US, mW and As, but not E41 or iPhone."""
    if not key.isalpha() or key == key.lower():
        return False
    is_short = len(key) <= (2 if key.istitle() else _LONGEST_MIXED_CODE)
    return key.isupper() or is_short


class KeyIndex:
    """A trie over the units of keys."""

    def __init__(self, keys: Iterable[tuple[str, int]], rules: KeyRules | None = None) -> None:
        """With no `rules`, case is ignored."""
        self._rules = rules = rules or KeyRules("ignore")
        self._unit = _LEGACY_UNIT if rules.legacy else _UNIT
        self._root = _Node()
        for key, position in keys:
            node, name = self._root, key.strip() if rules.legacy else _UNSEEN_ENDS.sub("", key)
            for unit in self._unit.findall(name):
                node = node.children.setdefault(self._form(unit), _Node())
            positions = node.spellings.setdefault("" if rules.legacy else _spelling(name), [])
            if position not in positions[-1:]:
                positions.append(position)

    def __bool__(self) -> bool:
        return bool(self._root.children)

    def find(self, text: str) -> list[Match]:
        """The keys in `text`, in its order. Of two that overlap, the longer wins."""
        if not (candidates := list(self._candidates(text))):
            return []
        if not self._rules.legacy:
            candidates = _whole(candidates, text)
        taken = bytearray(len(text))
        matches = []
        for match in sorted(candidates, key=lambda match: match.start - match.end):
            if not any(taken[match.start : match.end]):
                taken[match.start : match.end] = b"\1" * (match.end - match.start)
                matches.append(match)
        return sorted(matches)

    def _candidates(self, text: str) -> Iterator[Match]:
        units = list(self._unit.finditer(text))
        forms = [self._form(unit[0]) for unit in units]
        has_particles = not (self._rules.legacy or text.isascii())
        for first, first_unit in enumerate(units):
            node: _Node | None = self._root
            for last in range(first, len(units)):
                assert node is not None
                for word in _before_particles(units[last][0]) if has_particles else ():
                    if bare := node.children.get(self._form(word)):
                        yield from self._at(
                            bare, text, first_unit.start(), units[last].start() + len(word)
                        )
                if (node := node.children.get(forms[last])) is None:
                    break
                yield from self._at(node, text, first_unit.start(), units[last].end())

    def _at(self, node: _Node, text: str, start: int, end: int) -> Iterator[Match]:
        if node.spellings and (keys := self._meant(node, text[start:end])):
            spellings = [node.spellings[key] for key in keys]
            yield Match(
                start, end, spellings[0] if len(spellings) == 1 else sorted(set().union(*spellings))
            )

    def _meant(self, node: _Node, written: str) -> list[str]:
        """Of the keys that `written` could be, those that it is closest to."""
        if self._rules.legacy:
            return [""]
        case, written = self._rules.case, _spelling(written)
        if case != "ignore" and written in node.spellings:
            return [written]
        keys = [key for key in node.spellings if _dots_agree(key, written)]
        if case == "exact":  # Only the ending may differ.
            keys = [key for key in keys if _is_inflection(written, key)]
        elif case == "auto":
            keys = [key for key in keys if not is_code(key) or _is_inflection(written, key)]
        return [key for key in keys if _caseless(key) == _caseless(written)] or keys

    def _form(self, unit: str) -> str:
        return " " if unit.isspace() else _common_form(unit, self._rules.stem, self._rules.legacy)


@lru_cache(maxsize=2**16)
def _common_form(unit: str, language: str | None, legacy: bool) -> str:
    """What all that may match a unit has in common."""
    if legacy:
        return fold(unit)
    if language == "english":  # Its stemmer would keep the s of "SKUs", as that of "virus".
        unit = _PLURAL_OF_A_CODE.sub("", unit)
    return _caseless(_stemmer(language)(fold(_spelling(unit))) if language else unit)


@cache
def _stemmer(language: str) -> Callable[[str], str]:
    stem: Callable[[str], str] = snowballstemmer.stemmer(language).stemWord
    return stem


def _spelling(text: str) -> str:
    """Without what a keyboard or a word processor varies, but in its own case."""
    plain = unicodedata.normalize("NFKC", text).translate(_HYPHENS)
    return " ".join(plain.replace("\u2019", "'").split())


def _caseless(text: str) -> str:
    return fold(_spelling(text)).replace("i\u0307", "i").replace(_DOTLESS_I, "i")


def _dots_agree(key: str, written: str) -> bool:
    """Turkish has an i with a dot and one without. Only a capital I may be either."""
    if _DOTLESS_I not in key + written:
        return True
    letters = ([c for c in text if c in f"iİI{_DOTLESS_I}"] for text in (key, written))
    pairs = zip(*letters, strict=False)
    return all("I" in pair or pair.count(_DOTLESS_I) != 1 for pair in pairs)


def _is_inflection(written: str, key: str) -> bool:
    """Whether two spellings of one stem differ by more than their case, and not in it."""
    same_case = all(a == b or a.lower() != b.lower() for a, b in zip(written, key, strict=False))
    return same_case and _caseless(written) != _caseless(key)


def _whole(matches: Iterable[Match], text: str) -> list[Match]:
    """Those that are no mere part of a number or a contraction."""
    inside = bytearray(len(text) + 1)
    for found in _INDIVISIBLE.finditer(text):
        inside[found.start() + 1 : found.end()] = b"\1" * (len(found[0]) - 1)
    clitics = {found.span() for found in _CLITIC.finditer(text)}
    return [m for m in matches if not (inside[m.start] or inside[m.end] or m[:2] in clitics)]


def _before_particles(unit: str) -> Iterator[str]:
    """The words that this one may be, with Korean particles after them."""
    if not _ENDS_IN_HANGUL.search(unit):
        return
    for cut in range(max(len(unit) - _LONGEST_PARTICLES, 1), len(unit)):
        word, rest = (unicodedata.normalize("NFC", part) for part in (unit[:cut], unit[cut:]))
        if found := _PARTICLES.fullmatch(rest):
            unfit = _AFTER_VOWEL if _ends_in_consonant(word) else _AFTER_CONSONANT
            first = found.captures(1)[0]
            # How a Latin letter or a digit is pronounced cannot be seen.
            if first not in ("서", "요") and not (
                _ENDS_IN_HANGUL.search(word) and first in unfit.split("|")
            ):
                yield unit[:cut]


def _ends_in_consonant(word: str) -> bool:
    return len(unicodedata.normalize("NFD", word[-1])) == 3
