from hypothesis import given
from hypothesis import strategies as st

from wean import Tokens
from wean.packing.plan import MAX_TOKENS_IN_PACK, Costs, plan_packs

ONE_PASS = Costs(per_pass=1e9, break_even_length=1e9)


def row(prompt, reply=(9, 9)):
    return Tokens([*prompt, *reply], [(len(prompt), len(prompt) + len(reply))])


def test_the_common_prefix_is_held_once():
    (pack,) = plan_packs([row([1, 2, 3, 4]), row([1, 2, 5, 6, 7])], ONE_PASS, None)
    assert (pack.prefix, pack.length) == (2, 2 + 3 + 4)


def test_each_row_keeps_its_last_prompt_token():
    (pack,) = plan_packs([row([1, 2, 3])] * 2, ONE_PASS, None)
    assert pack.prefix == 2


def test_rows_with_different_long_prefixes_go_into_different_packs():
    rows = [row([n % 2] * 100 + [n, n]) for n in range(6)]
    packs = plan_packs(rows, Costs(per_pass=30, break_even_length=1000), None)
    assert [(sorted(p.members), p.prefix) for p in packs] == [([0, 2, 4], 100), ([1, 3, 5], 100)]


def test_packs_are_bounded():
    packs = plan_packs([row([n] * 300) for n in range(40)], ONE_PASS, None)
    assert 1500 < max(pack.length for pack in packs) <= MAX_TOKENS_IN_PACK


@given(
    st.lists(st.lists(st.integers(0, 1), min_size=1, max_size=8), min_size=1, max_size=10),
    st.floats(0, 50),
    st.integers(9, 40),
)
def test_every_row_is_in_one_pack_whose_prefix_it_has(prompts, per_pass, longest):
    rows = list(map(row, prompts))
    packs = plan_packs(rows, Costs(per_pass, 20), longest)
    assert sorted(n for pack in packs for n in pack.members) == list(range(len(rows)))
    for pack in packs:
        assert len({tuple(prompts[n][: pack.prefix]) for n in pack.members}) == 1
        assert all(len(prompts[n]) > pack.prefix for n in pack.members)
        branch_tokens = sum(len(rows[n].inputs) - pack.prefix for n in pack.members)
        assert pack.length == pack.prefix + branch_tokens <= longest
