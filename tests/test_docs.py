"""The generated references are current, and the other pages' links lead somewhere."""

import re

from fairseq_speech_ext.cli.main import build_parser
from tests.support import CHECKOUT
from tools.write_reference import FOLDER, pages, parsers


def test_the_references_are_current():
    written = {path.name: path.read_text(encoding="utf-8") for path in FOLDER.iterdir()}
    assert written == pages(), "run `make docs`; a name that is gone needs a line in CHANGELOG.md"


def test_every_command_has_an_example_that_starts_with_it():
    for parser in parsers(build_parser()):
        assert re.search(r"example:\s.*fairseq-speech", parser.format_help(), re.S), parser.prog
        assert parser.prog in parser.epilog


def test_links_in_the_docs_lead_somewhere():
    broken = []
    for page in [*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/**/*.md")]:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "code", page.read_text(), flags=re.S)
        for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / (link or page.name)
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}#{anchor}")
    assert not broken


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
