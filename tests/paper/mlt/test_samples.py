from collections import Counter

from wean.paper.mlt.notation import read_rules, translate_text
from wean.paper.mlt.samples import SPARED, TEST, Samples
from wean.paper.mlt.settings import Task
from wean.paper.mlt.task import get_keys


def get_rules(example):
    levels = {}
    for hint in example.hints:
        levels.setdefault(hint.group, []).append(hint.text)
    return read_rules("\n".join(map(";".join, levels.values())))


def asked(rows):
    return {row.columns["prompt"] for row in rows}


def test_a_rows_hints_are_filled_up_and_translate_it():
    for fresh in (False, True):
        for row in Samples(Task(3, 8, "12"), seed=0, fresh=fresh, listed=8).training(20):
            assert set(Counter(hint.group for hint in row.hints).values()) == {8}
            output = translate_text(*get_rules(row), row.columns["prompt"])[-1]
            assert output == row.columns["completion"]


def test_only_stage_one_changes_its_phrasebooks():
    def values_of_a_key(fresh):
        rows = Samples(Task(1, 2, "12"), seed=0, fresh=fresh, listed=4).training(40)
        return {hint.value for row in rows for hint in row.hints if hint.key == "A A"}

    assert (len(values_of_a_key(False)), len(values_of_a_key(True))) == (1, 4)


def test_arms_see_the_same_rows_and_none_that_is_held_out():
    plain, filled = (Samples(Task(1, 2, "10"), seed=0, listed=listed) for listed in (0, 4))
    training = asked(plain.training(1000))
    assert training == asked(filled.training(1000))
    assert not training & (asked(plain.held_out()) | asked(plain.held_out(TEST)))


def test_any_row_of_a_huge_data_set_is_there_at_once():
    rows = Samples(Task(5, 8, "12"), seed=0).training(10**12)
    assert rows[-1].row == len(rows)
    assert rows[-1].messages == rows[10**12 - 1].messages != rows[0].messages


def test_spared_rules_are_shown_in_training_and_used_by_their_own_rows_alone():
    samples = Samples(Task(3, 4, "8"), seed=0, listed=6, sparing_level=2)

    def used(rows):
        return {key for row in rows for key in get_keys(row.columns["levels"][1], 4).tolist()}

    training, spared = samples.training(200), used(samples.held_out(SPARED))
    assert len(spared) == 4
    assert used(training) == used(samples.held_out(TEST)) == set(range(16)) - spared
    shown = {hint.position - 16 for row in training for hint in row.hints}
    assert spared <= shown


def test_the_papers_samples_vary_in_length_and_add_a_quarter_of_the_unused_rules():
    rows = Samples(Task(5, 8, "20-40"), seed=0, unused_share=0.25).training(100)
    assert {len(row.columns["levels"][0]) for row in rows} == set(range(20, 41, 2))
    for row in rows:
        used = [len(set(keys)) for keys in get_keys(row.columns["levels"][:-1], 8).tolist()]
        listed = Counter(hint.group for hint in row.hints).values()
        assert list(listed) == [count + (64 - count) // 4 for count in used]
