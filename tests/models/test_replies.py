import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seasoned.models.replies import split_reasoning, unfence

PIECES = st.lists(st.sampled_from(["<think>", "</think>", "```", "json", "\n", " ", "a", '"', "{"]))


@pytest.mark.parametrize(
    ("text", "answer", "reasoned"),
    [
        ("plain", "plain", False),
        ("<think>maybe {a}</think>\nParis", "Paris", True),
        ("maybe {a}</think>Paris", "Paris", True),
        ("<think>cut off by the limit", "", True),
        ("<think>a</think>Par<think>b</think>is", "Paris", True),
        ('<think>a</think>{"tag": "<think>"}', '{"tag": "<think>"}', True),
    ],
)
def test_reasoning_is_split_off(text, answer, reasoned):
    assert split_reasoning(text) == (answer, reasoned)


@pytest.mark.parametrize(
    ("text", "content"),
    [
        (" SELECT 1 ", "SELECT 1"),
        ("Here:\n```sql\nSELECT 1\n```\nDone.", "SELECT 1"),
        ("```sql\r\nSELECT 1\r\n```\r\n", "SELECT 1"),
        ("```SELECT\n1```", "SELECT\n1"),
        ("```sql SELECT 1``` is it", "SELECT 1"),
        ("```sql\nSELECT 1", "SELECT 1"),
        ("SELECT 1\n```", "SELECT 1"),
        ("```\nfirst\n```\n```\nsecond\n```", "first"),
        ("````\n```\ninner\n```\n````", "```\ninner\n```"),
    ],
)
def test_the_first_fenced_block_is_taken(text, content):
    assert unfence(text) == content


@given(PIECES, st.sampled_from(["%s", "```json\n%s\n```"]), st.sampled_from(["", "{a}</think>"]))
def test_json_comes_out_whole_whatever_its_strings_hold(pieces, wrapping, reasoning):
    written = json.dumps({"text": "".join(pieces)})
    assert unfence(split_reasoning(reasoning + wrapping % written)[0]) == written


@given(PIECES)
def test_any_text_gives_no_more_than_it_had(pieces):
    text = "".join(pieces)
    assert len(split_reasoning(text)[0]) <= len(text)
    assert unfence(text) in text
