"""The page, mailed alone, in real browsers: wide, on a phone and in print."""

import shutil

import pytest

from crossface.errors import Failure
from crossface.experiments.report import write_report
from crossface.experiments.results import Evaluation, OperatingPoint
from tests.experiments.report.simulated import numbered, result_of

pytestmark = pytest.mark.slow

A4_LESS_MARGINS = 680
LAYOUT = """(() => {
    const all = (selector) => [...document.querySelectorAll(selector)];
    const width = document.documentElement.clientWidth;
    const overruns = (element) => element.getBoundingClientRect().right > width + 1;
    return {
        width: innerWidth,
        sideways: document.documentElement.scrollWidth > width,
        blank: all("img").filter((image) => !image.naturalWidth).length,
        images: all("img").length,
        verdict: document.querySelector("#overview b").getBoundingClientRect().bottom,
        cut: all("th, td").filter(overruns).length,
    };
})()"""


@pytest.fixture(scope="module")
def mailed(tmp_path_factory):
    """Two pairs of views, two folds, long names, and more columns than a page takes."""
    features = "networks/" + "a_very_long_name_" * 4 + ".onnx"
    shared = {
        "n_folds": 2,
        "subjects": numbered(12),
        "options": {"by": ["site"], "pair_seed": 0, "point": OperatingPoint(0.5, 1e-3, "measured")},
        "train_command": ["crossface", "train", "data.csv", "--features", features],
    }
    results = [
        result_of(features, method, 3 if method == "none" else 1, views=(view, "photo"), **shared)
        for view in ("sketch", "近赤外")
        for method in [*(f"my_methods:Learner{i}" for i in range(8)), "none"]
    ]
    evaluation = Evaluation(
        "data.csv", results, failures=[Failure("x" * 200, "no face")], warnings=["y" * 200]
    )
    page = write_report(evaluation, tmp_path_factory.mktemp("report"))
    return page.rename(tmp_path_factory.mktemp("inbox") / "report.html")


@pytest.fixture(scope="module")
def chromium():
    playwright = pytest.importorskip("playwright.sync_api")
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("no chromium is on PATH")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=["--disable-gpu"])
        yield browser
        browser.close()


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    # Playwright drives only its own build of Firefox.
    marionette = pytest.importorskip("marionette_driver.marionette")
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    if not program:
        pytest.skip("no firefox is on PATH")
    log = tmp_path_factory.mktemp("firefox") / "log"
    browser = marionette.Marionette(bin=program, port=0, headless=True, gecko_log=str(log))
    try:
        browser.start_session()
        yield browser
    finally:
        browser.instance.close(clean=True)


def opened(chromium, mailed, width):
    page = chromium.new_page(viewport={"width": width, "height": 800})
    page.goto(mailed.as_uri())
    return page


def assert_readable(layout, width):
    assert layout["width"] == width
    assert not layout["sideways"]
    assert (layout["images"] > 50, layout["blank"]) == (True, 0)
    assert layout["verdict"] < 300


@pytest.mark.parametrize("width", [1280, 390])
def test_it_fits_chromium_and_opens_with_the_verdict(chromium, mailed, width):
    page = opened(chromium, mailed, width)
    page.get_by_text("More figures").click()
    page.evaluate("scrollTo(0, 0)")
    assert_readable(page.evaluate(LAYOUT), width)
    overview = page.locator("#overview")
    assert overview.locator("h3").all_inner_texts() == ["sketch to photo", "近赤外 to photo"]
    assert overview.locator("b").all_inner_texts() == ["Training helped."] * 2
    assert overview.locator("pre").inner_text().startswith("crossface train data.csv")


@pytest.mark.parametrize("width", [1280, 390])
def test_it_fits_firefox(firefox, mailed, width, tmp_path):
    # A window can't be as narrow as a phone, and a frame can.
    frame = tmp_path / "frame.html"
    frame.write_text(f'<iframe src="{mailed.as_uri()}" width="{width}" height="800"></iframe>')
    firefox.navigate(frame.as_uri())
    firefox.switch_to_frame(0)
    assert_readable(firefox.execute_script(f"return {LAYOUT}"), width)


def test_print_shows_every_table_whole(chromium, mailed):
    page = opened(chromium, mailed, A4_LESS_MARGINS)
    folded = page.locator("details table").first
    assert not folded.is_visible()
    assert page.evaluate(LAYOUT)["cut"]
    page.emulate_media(media="print")
    assert folded.is_visible()
    layout = page.evaluate(LAYOUT)
    assert (layout["cut"], layout["sideways"]) == (0, False)


def test_every_link_works_without_the_folder(chromium, mailed):
    page = opened(chromium, mailed, 1280)
    for link in page.eval_on_selector_all("a", "links => links.map(a => a.getAttribute('href'))"):
        assert link.startswith("data:") or page.locator(link).count() == 1
    with page.expect_download() as started:
        page.get_by_role("link", name="PDF").first.click()
    assert started.value.suggested_filename == "roc.pdf"
    assert started.value.path().read_bytes().startswith(b"%PDF")
