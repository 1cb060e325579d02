import argparse
from dataclasses import dataclass
from typing import Optional

from fairseq_speech_ext import api
from fairseq_speech_ext.formats.digests import find_copies


@dataclass
class Greet(api.Options):
    """greet somebody"""

    first: str = api.flag(api.REQUIRED, "a name", positional=True)
    last: Optional[str] = api.flag(None, "another", positional=True)
    times: int = api.flag(1, "how often")


def test_an_optional_positional_may_follow_an_option():
    Greet.command().add_arguments(parser := argparse.ArgumentParser())
    assert parser.parse_args(["a", "--times", "2", "b"]).last == "b"
    assert parser.parse_args(["a", "--times", "2"]).last is None


def test_only_options_that_were_given_are_called_unused(caplog):
    Greet("a", times=2).warn_of_unused("today", "last", "times")
    assert caplog.messages == ["--times has no effect today"]


def test_copies_are_equal_to_the_last_byte(tmp_path):
    for name, end in {"a": "1", "b": "2", "c": "22", "x": "3", "y": "2"}.items():
        (tmp_path / name).write_text("-" * 5000 + end)
    ours, theirs = ([tmp_path / name for name in names] for names in ("abc", "xyz"))
    assert find_copies(ours, theirs) == [(tmp_path / "b", tmp_path / "y")]
