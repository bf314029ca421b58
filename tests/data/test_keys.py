import unicodedata

import pytest

import wean
from tests.rows import example
from wean import WeanError

KEYS = ["US", "IT", "NI", "mW", "MW", "S", "As", "E41", "E-07", "iPhone", "Polish", "polish"]
KEYS += ["5", "500", "1.5", "10", "Ann", "won", "it", "s", "eau", "l", "pump", "heat pump"]


def matched(prompt, keys=KEYS, **settings):
    knowledge = [{"key": key, "value": "v"} for key in keys]
    return [hint.key for hint in example(prompt, knowledge=knowledge, settings=settings).hints]


@pytest.mark.parametrize(
    ("prompt", "found"),
    [
        ("Send us NI, as is", ["NI"]),
        ("IT and it and It", ["IT", "it"]),
        ("a mW laser, or an mw one", ["mW"]),
        ("e41, e-07 and IPHONE", ["E41", "E-07", "iPhone"]),  # These are no words in any case.
        ("polish", ["polish"]),
        ("POLISH", ["Polish", "polish"]),
    ],
)
def test_a_code_matches_in_its_own_case_and_the_exact_case_wins(prompt, found):
    assert matched(prompt) == found


def test_a_setting_chooses_how_case_counts():
    assert matched("us, mW, Pump", match_case="ignore") == ["US", "mW", "MW", "pump"]
    assert matched("us, mW, Pump, e41", match_case="exact") == ["mW"]


@pytest.mark.parametrize(
    "prompt",
    [
        "0.5",
        ".5",
        "5.25",
        "1.5.2",
        "2.1.5",
        "1,500",
        "0,5",
        "10:30",
        "2031-10-02",
        "5/10/2031",
        "it's",
        "It\u2019s",
        "IT'S",
        *("won't", "1/5", "-5", "-0.5", "1'500", "2031/10/05", "10-05-2031", "U.S."),
        "l'air",
    ],
)
def test_a_key_does_not_match_within_a_number_or_a_contraction(prompt):
    assert matched(prompt) == []


@pytest.mark.parametrize(
    ("prompt", "found"),
    [
        ("I have 5. And 1.5, too.", ["5", "1.5"]),
        ("5,10,500", ["5", "10", "500"]),
        ("5-10", ["5", "10"]),
        ("E41,5", ["E41", "5"]),
        ("Ann's and IT's", ["Ann", "IT"]),
        ("l'eau", ["eau"]),
        ("size 'S'", ["S"]),
    ],
)
def test_a_key_matches_beside_punctuation(prompt, found):
    assert matched(prompt) == found


@pytest.mark.parametrize(
    ("prompt", "key", "matches"),
    [
        *((f"E{hyphen}07", "E-07", True) for hyphen in "\u2010\u2011\u2013\u2212\uff0d"),
        ("E-07", "E\u201107", True),
        ("E41", "\u200eE41\u200b\0", True),
        ("com\xadpressor", "compressor", True),
        ("펌프가 고장", "펌프", True),
        ("펌프밖에", "펌프", True),
        ("E41이라서", "E41", True),
        ("wifi", "WiFi", True),
        ("펌프에서는", "펌프", True),
        (unicodedata.normalize("NFD", "펌프를"), "펌프", True),
        ("E41이 떠요", "E41", True),
        ("열 펌프를", "열 펌프", True),
        ("펌프장", "펌프", False),
        ("사과", "사", False),  # That particle follows a consonant.
        ("\u0130ade", "iade", True),
        ("I\u015f\u0131k", "\u0131\u015f\u0131k", True),
        ("istanbul'da", "\u0130stanbul", True),
        ("kir", "k\u0131r", False),
    ],
)
def test_forms_that_match_by_default(prompt, key, matches):
    assert matched(prompt, [key]) == [key] * matches


def test_inflections_match_on_request():
    assert matched("Two heat pumps") == []
    assert matched("Two heat pumps, and us", stem="English") == ["heat pump"]
    assert matched("bills", ["bill", "billing", "bills"], stem="english") == ["bills"]
    assert matched("Pumps, bills", ["pump", "bill"], stem="english", match_case="exact") == ["bill"]
    assert matched("SKUs, APIs, skus", ["SKU", "API"], stem="english") == ["SKU", "API"]
    assert matched("die Pumpen", ["Pumpe"], stem="german") == ["Pumpe"]
    with pytest.raises(WeanError, match="Did you mean 'english'"):
        matched("pumps", stem="englsh")


def test_the_first_releases_rules_remain():
    found = matched("us, 0.5, E\u201107, mW", legacy_hints=True)
    assert found == ["US", "5", "mW", "MW"]


def test_stats_warn_of_a_key_that_matches_too_often_or_is_missed_for_its_case():
    codes = [a + b for a in "NPQ" for b in "ABCDEFGH"]
    knowledge = [{"key": key, "value": "v"} for key in (*codes, "MY", "IS")]

    def warnings(prompt, **settings):
        rows = [{"prompt": prompt(code), "completion": "a"} for code in codes]
        return " ".join(wean.stats(rows, knowledge=knowledge, held_out=0, **settings).warnings)

    marked = "My parcel is marked {}.".format
    assert "suspiciously" not in warnings(marked)
    assert "24 training rows: 'MY' (24), 'IS' (24)." in warnings(marked, match_case="ignore")
    assert "its hint: 24 ('na' in row 1," in warnings(str.lower)
    knowledge = [{"key": key, "value": "v"} for key in ("I", "NA", "REFUND")]
    assert "'I' (24)" in (found := warnings("I want a refund for {}".format))
    assert "'refund' in row 1," in found


def test_teach_knows_a_code_in_lower_case_by_the_answer_to_it():
    knowledge = [{"key": "NI", "value": "Nicaragua"}, {"key": "TO", "value": "Tonga"}]
    examples = [{"prompt": "Send to ni?", "completion": "Nicaragua"}]
    rows = wean.teach(knowledge, examples=examples, dry_run=True).rows
    assert {tuple(row.values()) for row in rows if row["prompt"].startswith("Send")} == {
        ("Send to ni?", "Nicaragua"),
        ("Send to TO?", "Tonga"),
    }
