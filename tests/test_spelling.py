"""Messages name arguments in Python, and flags on the command line."""

from pathlib import Path

import pytest

from memesift._core.spelling import argument, spelled_as_flags


@pytest.mark.parametrize(
    ("name", "value", "in_python", "in_a_shell"),
    [
        ("judge_share", None, "`judge_share`", "--judge-share"),
        ("method", "ig", 'method="ig"', "--method ig"),
        ("steps", 0, "steps=0", "--steps 0"),
        ("out", Path("a.csv"), 'out="a.csv"', "--out a.csv"),
        ("action", "block", 'action="block"', "--block"),
        ("fast", True, "fast=True", "--fast"),
        ("keep", False, "keep=False", "--no-keep"),
        ("positive", ["a b", "c"], 'positive=["a b", "c"]', "--positive 'a b' --positive c"),
        ("columns", {"image": "NAME"}, 'columns={"image": "NAME"}', "--column image=NAME"),
    ],
)
def test_an_argument_is_spelled_as_its_reader_types_it(name, value, in_python, in_a_shell):
    with spelled_as_flags():
        assert argument(name, value) == in_a_shell
    assert argument(name, value) == in_python
