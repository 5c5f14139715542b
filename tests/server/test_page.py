"""The page, in a real browser against a real server on loopback."""

import base64
import shutil

import pytest
from PIL import Image

from benchmarks.stress_gallery import serving

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect

TOKEN = "a-token-of-some-length"
DROP = """data => {
    const dataTransfer = new DataTransfer();
    const bytes = Uint8Array.from(atob(data), (char) => char.charCodeAt(0));
    dataTransfer.items.add(new File([bytes], "probe"));
    document.dispatchEvent(new DragEvent("drop", { dataTransfer }));
}"""


@pytest.fixture
def page():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("no chromium is on PATH")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=chromium, args=["--disable-gpu", "--disable-quic"]
        )
        expect.set_options(timeout=30_000)
        yield browser.new_page(viewport={"width": 1280, "height": 900})
        browser.close()


def searched_eyes(page, act):
    """The eyes that the server used for the search that `act` starts."""
    with page.expect_response("**/api/identify") as reply:
        act()
    return [value for eye in reply.value.json()["landmarks"][:2] for value in eye]


def test_a_whole_visit(page, gallery, world, tmp_path):
    sketch, name = world.sample("s021", "sketch"), "<img src=x> & co"
    requested, errors = [], []
    page.on("request", lambda request: requested.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    titles = page.locator(".face strong")

    with serving(gallery.path, "--token", TOKEN) as address:
        page.goto(address)
        expect(page.get_by_label("token")).to_be_focused()
        page.keyboard.type(TOKEN)
        page.keyboard.press("Enter")
        expect(page.locator("#summary")).to_have_text("8 subjects, 8 templates")

        page.evaluate(DROP, base64.b64encode(sketch.image.read_bytes()).decode())
        ranked = [f"{c.rank}. {c.subject}" for c in gallery.identify(sketch.image).candidates]
        expect(titles).to_have_text(["Face found", *ranked])

        # A blur has no face to find, and this is a format that the browser can't show.
        with Image.open(sketch.image) as image:
            image.resize((4, 5)).resize(image.size).save(tmp_path / "blur.tiff")
            width = image.width
        page.set_input_files("#file", tmp_path / "blur.tiff")
        expect(page.locator("#verdict")).to_contain_text("face", ignore_case=True)
        expect(titles).to_have_count(0)

        picture = page.locator("#picture")
        zoom = picture.bounding_box()["width"] / width

        def click_eyes():
            for x, y in (sketch.landmarks[1::-1] + 0.5) * zoom:
                picture.click(position={"x": x, "y": y})

        clicked = searched_eyes(page, click_eyes)
        assert clicked == pytest.approx(sketch.landmarks[:2].ravel().tolist(), abs=1)
        expect(titles).to_have_count(9)

        page.locator(".eye").first.focus()
        page.keyboard.press("Shift+ArrowLeft")
        nudged = searched_eyes(page, lambda: page.keyboard.press("Enter"))
        assert nudged == pytest.approx([clicked[0] - width / 20, *clicked[1:]], abs=0.01)

        page.get_by_label("Enrol this face as").fill(name)
        page.get_by_label("In view").select_option("sketch")
        page.get_by_label("Enrol this face as").press("Enter")
        expect(titles.nth(1)).to_have_text(f"1. {name}")
        assert len(gallery) == 9

        remove = page.get_by_role("button", name=f"Remove {name}")
        remove.press("Enter")
        page.keyboard.press("Escape")
        remove.press("Enter")
        assert len(gallery) == 9
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        expect(page.locator("#summary")).to_have_text("8 subjects, 8 templates")
        expect(titles).to_have_count(9)
        assert len(gallery) == 8

        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == 360

    assert not errors
    assert all(url.startswith((address, "data:")) for url in requested)
