"""The speed figures in the README and the docs are those of docs/performance.json."""

import json

import pytest

from benchmarks import report

PAGES = [report.README, report.DOCS / report.PAGE]


@pytest.fixture
def figures():
    return json.loads((report.DOCS / report.FIGURES).read_text(encoding="utf-8"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_page_agrees_with_the_data(page, figures):
    text = page.read_text(encoding="utf-8")
    assert report.fill(text, figures) == text, "run `make bench BENCH_ARGS=--parts`"
    figures["tasks"]["vec2wav"]["ms"]["pack"] *= 1000
    assert report.fill(text, figures) != text, "the page has lost its generated part"


def test_the_headline_spans_all_tasks_and_takes_the_slower_start(figures):
    for measured, files, pack in zip(figures["tasks"].values(), (6, 4, 40, 5, 8), (2, 3, 1, 2, 20)):
        measured["ms"] |= {"baseline": 120, "files": files, "pack": pack}
    figures["tasks"]["av_hubert"]["ms"]["pack, uint8"] = 0.1  # not the default, so not counted
    figures["scale"][0]["wall_s"], figures["scale"][1]["wall_s"] = 1, 7
    text = report.fill("Before\n<!-- headline -->\nold\n<!-- end -->\nAfter", figures)
    assert "files is 3.00 to 30.0 times" in text
    assert "pack 6.00 to 120 times" in text
    assert "1,000,000 rows opens in 7.00 s" in text
    assert text.startswith("Before\n") and text.endswith("\nAfter") and "old" not in text


@pytest.mark.slow
def test_a_trial_in_another_folder_leaves_the_checkout_alone(figures, tmp_path):
    before = [page.read_bytes() for page in PAGES]
    figures["tasks"]["vec2wav"]["ms"] |= {"baseline": 777, "pack": 1}
    figures["waiting"]["vec2wav"] = [0.031, 0.02, 0.125]
    report.write(figures, tmp_path)
    assert "| vec2wav | 3.1% | 2.0% | 12.5% |" in (tmp_path / report.PAGE).read_text("utf-8")
    assert [page.read_bytes() for page in PAGES] == before
    for page in PAGES:
        assert "777" in (tmp_path / page.name).read_text(encoding="utf-8")
    assert json.loads((tmp_path / report.FIGURES).read_text()) == figures
    assert (tmp_path / report.CHART).read_bytes().startswith(b"\x89PNG")
