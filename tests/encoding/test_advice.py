import pytest

import wean


@pytest.mark.parametrize("column", ["prompt", "context"])
@pytest.mark.parametrize(("words", "max_length"), [(40, 32), (600, 32), (600, None)])
def test_a_higher_limit_is_advised_only_if_the_model_allows_it(
    plain_model, column, words, max_length
):
    row = {"prompt": "what", "completion": " red", column: "ant " * words}
    with pytest.raises(wean.WeanError) as refused:
        wean.preview([row], model=plain_model, max_length=max_length)
    assert ("Raise --max-length" in str(refused.value)) == (words < 512)
