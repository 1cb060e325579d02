"""The speed figures in the README and the docs are those of docs/performance.json."""

import json

import pytest

from benchmarks import report

PAGES = report.PAGES


@pytest.fixture
def figures():
    return json.loads((report.DOCS / report.FIGURES).read_text(encoding="utf-8"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_page_agrees_with_the_data(page, figures):
    text = page.read_text(encoding="utf-8")
    assert report.fill(text, figures) == text, "run `make bench BENCH_ARGS=--parts`"
    figures["tasks"]["vec2wav"]["ms"]["pack"] *= 1000
    figures["waiting"]["vec2wav"][0] += 1
    figures["crops"]["ours"] *= 2
    assert report.fill(text, figures) != text, "the page has lost its generated part"


def test_the_headline_spans_all_tasks_with_one_significant_digit(figures):
    for measured, files, pack in zip(
        figures["tasks"].values(), (6, 4.3, 37, 5, 8), (2, 3, 1, 2, 20)
    ):
        measured["ms"] |= {"baseline": 120, "files": files, "pack": pack}
    figures["tasks"]["av_hubert"]["ms"]["pack, uint8"] = 0.1  # not the default, so not counted
    figures["scale"][0]["cpu_s"], figures["scale"][1]["cpu_s"] = 7.2, 0.38
    text = report.fill("Before\n<!-- headline -->\nold\n<!-- end -->\nAfter", figures)
    assert "files is about 3 to 30 times" in text
    assert "pack 6 to 100 times" in text
    assert "1,000,000 rows opens in about 7 s of CPU time, and in 0.4 s" in text
    assert text.startswith("Before\n") and text.endswith("\nAfter") and "old" not in text


@pytest.mark.slow
def test_a_trial_in_another_folder_leaves_the_checkout_alone(figures, tmp_path):
    before = [page.read_bytes() for page in PAGES]
    figures["tasks"]["vec2wav"]["ms"] |= {"baseline": 700, "pack": 1}
    figures["waiting"]["vec2wav"] = [0.031, 0.02, 0.125]
    report.write(figures, tmp_path)
    assert "| vec2wav | 3.1% | 2.0% | 12.5% |" in (tmp_path / "benchmarks.md").read_text("utf-8")
    assert [page.read_bytes() for page in PAGES] == before
    for name in (report.PAGE, report.README.name):
        assert "700" in (tmp_path / name).read_text(encoding="utf-8")
    assert json.loads((tmp_path / report.FIGURES).read_text()) == figures
    assert (tmp_path / report.CHART).read_bytes().startswith(b"\x89PNG")
