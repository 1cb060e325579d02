"""What `fairseq-speech` answers before it imports the package."""

import contextlib
import sys

import pytest

from fairseq_speech_ext.cli.main import main
from tests.support import run


@pytest.mark.parametrize("word", ["user-dir", "config-dir", "--help", "--version"])
def test_a_quick_answer_needs_no_torch_and_is_that_of_the_whole_parser(word, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    with contextlib.suppress(SystemExit):
        main([word])
    script = (
        f"import sys, _fairseq_speech_ext_command as command; sys.argv[1:] = [{word!r}]\n"
        "sys.modules['torch'] = None; sys.exit(command.main())"
    )
    assert run(sys.executable, "-c", script, fresh=True) == capsys.readouterr().out != ""
