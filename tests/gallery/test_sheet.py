"""The candidate sheet in a real browser: wide, on a phone and in print."""

import re
from dataclasses import replace
from datetime import date

import pypdfium2
import pytest

from crossface import FaceSet
from crossface.gallery import write_sheet
from tests.experiments.report.test_browser import chromium  # noqa: F401


@pytest.fixture
def page(chromium, world, gallery, tmp_path):  # noqa: F811
    """A set with 32 candidates, of whom two reach the threshold, and a probe with no match."""
    answer = gallery.identify(FaceSet([world.sketch("s021")] * 3, "visitor-" * 30 + " person 2"))
    many = [replace(c, rank=n, match=n < 3) for n, c in enumerate(answer.candidates * 4, 1)]
    matched = replace(answer, candidates=many, match=many[0].subject)
    few = [replace(each, match=False) for each in many[:3]]
    unmatched = replace(answer, probe="stranger.png", candidates=few, match=None, notes=["Its own"])
    write_sheet([matched, unmatched], tmp_path / "sheet.html", gallery)
    page = chromium.new_page()
    page.goto((tmp_path / "sheet.html").as_uri())
    yield page
    page.close()


def test_the_sheet_reads_well_on_screen(page, gallery):
    header = page.inner_text("header")
    assert all(
        each in header for each in (str(date.today()), "people.db", gallery.info().model[:12])
    )
    assert "1 in 800 or rarer" in header
    assert "%" not in page.inner_text("header .faint")
    rates = page.locator("dt:text-is('FMR') + dd").all_inner_texts()
    assert len(rates) == 35
    assert all(re.fullmatch(r"1 in [\d,.]+|under 1 in a billion", rate) for rate in rates)
    assert page.locator(".badge").count() == page.locator(".face.match").count() == 1
    assert page.locator(".search").last.locator(".note").all_text_contents() == ["Its own"]
    assert page.locator(".frames").first.locator("img").count() == 3
    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        probe, first = (page.locator(each).first.bounding_box() for each in (".sought", ".face"))
        assert (probe["x"] + probe["width"] <= first["x"]) == (width == 1280)


def test_every_printed_page_shows_its_probe(page):
    texts = [
        p.get_textpage().get_text_range() for p in pypdfium2.PdfDocument(page.pdf(format="A4"))
    ]
    assert len(texts) >= 3
    assert all("person 2" in text and "Match: " in text for text in texts if "Score" in text)
    assert all("Score" in text for text in texts if "atch: " in text or "No match" in text)
    assert "stranger.png" in texts[-1]
