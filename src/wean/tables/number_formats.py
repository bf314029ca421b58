"""A number as a spreadsheet shows it under a format code, such as `#,##0.00 "€"`."""

import math
import re
from decimal import ROUND_HALF_UP, Decimal, localcontext
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

_TOKEN = re.compile(
    r"""(?isx)
      "(?P<quoted>[^"]*)" | \\(?P<escaped>.) | \[\$(?P<currency>[^]-]*)[^]]*\]
    | (?P<unseen> [_*]. | \[(?:black|blue|cyan|green|magenta|red|white|yellow|color\s*\d+)\] )
    | (?P<code> general | e[+-]0+ | [0\#?.,%;@] )
    | (?P<unknown> \[ | (?<=[0\#?])/(?=[\d\#?]) )  # A condition, or a fraction.
    | (?P<plain> . )
    """
)
_DIGITS = ("0", "#", "?")
# As many as a spreadsheet keeps. A further one would turn 1.005 into 1.00499…
_SIGNIFICANT = 15
_PRECISION = 1000


class _Token(NamedTuple):
    text: str
    code: str = ""
    """Empty for text that is shown as it is."""


def as_displayed(value: float, number_format: str) -> str | None:
    """None for a format that is beyond this function. Padding is left out."""
    if number_format == "General":
        return _in_general(value)
    if (sections := _sections(number_format)) is None or not math.isfinite(value):
        return None
    which = 1 if value < 0 else 2 if value == 0 else 0
    has_matching_section = which < len(sections) and _Token("@", "@") not in sections[which]
    tokens = sections[which if has_matching_section else 0]
    with localcontext(prec=_PRECISION, rounding=ROUND_HALF_UP):
        text = _fill(list(tokens), abs(value))
    if text is None:
        return None
    is_signed = value < 0 and not has_matching_section and text != _fill(list(tokens), 0)
    return "-" * is_signed + text.strip()


def text_as_displayed(text: str, number_format: str) -> str:
    """With what the format's last section puts around it, as `"ID-"@` does."""
    tokens = (_sections(number_format) or [[]])[-1]
    if _Token("@", "@") not in tokens:
        return text
    return "".join(text if token.code == "@" else token.text for token in tokens)


def _in_general(value: float) -> str:
    """Python turns to an exponent sooner than a spreadsheet does."""
    return f"{Decimal(str(value)):f}" if 1e-9 <= abs(value) < 1 else str(value)


@lru_cache(maxsize=256)
def _sections(number_format: str) -> list[list[_Token]] | None:
    """For positive numbers, and then perhaps for negative ones and for zero."""
    sections: list[list[_Token]] = [[]]
    for found in _TOKEN.finditer(number_format or "General"):
        if (kind := found.lastgroup) == "unknown":
            return None
        if found["code"] == ";":
            sections.append([])
        elif kind and kind != "unseen":
            sections[-1].append(_Token(found[kind], (found["code"] or "").lower()))
    return sections


def _fill(tokens: list[_Token], value: float) -> str | None:
    codes = [token.code for token in tokens]
    shown = [token.text for token in tokens]
    if not (indices := [n for n, code in enumerate(codes) if code in _DIGITS]):
        texts = (_in_general(value) if t.code in ("general", "@") else t.text for t in tokens)
        return "".join(texts) or None  # A hidden number would be lost.

    point = codes.index(".") if "." in codes else len(codes)
    whole, decimals = [n for n in indices if n < point], [n for n in indices if n > point]
    commas = [n for n, code in enumerate(codes) if code == "," and n > indices[0]]
    grouping = [n for n in commas if whole and n < whole[-1]]
    if any(later - earlier != 4 for earlier, later in pairwise(grouping)):
        return None  # Groups of two digits, which show as such only in some languages.
    # One that follows the digits divides by a thousand.
    scaling = [n for n in commas if n not in grouping and codes[n - 1] in (*_DIGITS, ",")]
    for n in (*grouping, *scaling):
        shown[n] = ""
    size = Decimal(f"{value:.{_SIGNIFICANT}g}") * 100 ** codes.count("%") / 1000 ** len(scaling)

    if exponent := next((n for n, code in enumerate(codes) if code.startswith("e")), None):
        if len(whole) != 1:
            return None
        mantissa, _, power = f"{size:.{len(decimals)}e}".partition("e")
        size, code = Decimal(mantissa), tokens[exponent].text
        sign = "-" if int(power) < 0 else "+" * (code[1] == "+")
        shown[exponent] = f"{code[0]}{sign}{abs(int(power)) if size else 0:0{len(code) - 2}}"

    before, _, after = f"{size:.{len(decimals)}f}".partition(".")
    before = before.lstrip("0").zfill(sum(codes[n] == "0" for n in whole))
    if grouping:
        before = re.sub(r"(?<=\d)(?=(\d{3})+$)", ",", before)
    if not whole:
        shown[point] = before + "."
    for n in reversed(whole):  # The first place takes all that is left.
        cut = 0 if n == whole[0] else max(len(before) - 1, 0)
        before, shown[n] = before[:cut], before[cut:]
    for at, n in enumerate(decimals):
        shown[n] = after[at] if codes[n] == "0" or after[at:].strip("0") else ""
    return "".join(shown)
