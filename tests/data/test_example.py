import pytest

from wean.data.example import sample_evenly


def test_sample_evenly_reaches_the_end_of_127_items():
    sample = sample_evenly(range(127), max_count=64)
    assert len(set(sample)) == 64
    assert (sample[0], sample[-1]) == (0, 125)


@pytest.mark.parametrize(
    ("item_count", "max_count", "expected"),
    [(0, 3, []), (3, 0, []), (3, 5, [0, 1, 2]), (6, 3, [0, 2, 4]), (7, 4, [0, 1, 3, 5])],
)
def test_sample_evenly_returns_at_most_max_count_items(item_count, max_count, expected):
    assert sample_evenly(range(item_count), max_count) == expected
