"""The pages, in real browsers against a real server on loopback."""

import base64
import re
from contextlib import contextmanager

import numpy as np
import pytest
from PIL import Image, ImageFilter

from benchmarks.stress_gallery import serving
from crossface import Gallery, Matcher
from tests.experiments.report.test_browser import chromium, firefox
from tests.server.test_people import animation, side_by_side

pytestmark = pytest.mark.slow

__all__ = ["chromium", "firefox"]

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=30_000)

TOKEN = "a-token-of-some-length"
DROP = """data => {
    const dataTransfer = new DataTransfer();
    const bytes = Uint8Array.from(atob(data), (char) => char.charCodeAt(0));
    dataTransfer.items.add(new File([bytes], "probe"));
    document.dispatchEvent(new DragEvent("drop", { dataTransfer }));
}"""
PASTE = DROP.replace('DragEvent("drop", { dataT', 'ClipboardEvent("paste", { clipboardData: dataT')
ON_SCREEN = """([x, y]) => {
    const toScreen = document.querySelector("#canvas g").getScreenCTM();
    const point = new DOMPoint(x, y).matrixTransform(toScreen);
    return [point.x, point.y];
}"""
both_widths = pytest.mark.parametrize("width", [1280, 390])


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """One server for the module, whose file each test replaces."""
    path = tmp_path_factory.mktemp("served") / "people.db"
    Gallery(path, Matcher(features="hog", detector="haar"))
    with serving(path) as address:
        yield address, path


@pytest.fixture
def served(server, gallery):
    return Gallery(gallery.path.replace(server[1]))


@contextmanager
def visit(chromium, address, width):
    """A page that must raise no error, fit its window and ask no other site for anything."""
    requested, errors = [], []
    with chromium.new_context(viewport={"width": width, "height": 760}) as context:
        page = context.new_page()
        page.on("request", lambda request: requested.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(address)
        yield page
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert not errors
    assert all(url.startswith((address, "data:")) for url in requested)


@pytest.fixture
def page(chromium, server, served, width):
    with visit(chromium, server[0], width) as page:
        expect(page.locator("#summary")).to_have_text("8 subjects, 8 templates")
        yield page


def ranked(answer):
    return ["Face found", *(f"{each.rank}. {each.subject}" for each in answer.candidates)]


def titles(page):
    return page.locator("#faces strong")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).last.click()


def search(page, *files):
    page.set_input_files("#file", files)
    expect(page.locator("#results")).to_have_attribute("aria-busy", "false")


def reply_to(page, route, act):
    with page.expect_response(f"**/api/{route}") as reply:
        act()
    return reply.value.json()


@both_widths
def test_the_verdict_is_in_sight_and_only_a_correction_changes_it(page, served, world):
    sketch, searches = world.sketch("s021"), []
    answer = served.identify(sketch)
    page.evaluate(DROP, base64.b64encode(sketch.read_bytes()).decode())
    expect(titles(page)).to_have_text(ranked(answer))
    expect(page.locator("#verdict")).to_be_in_viewport(ratio=1)
    expect(page.locator("#faces img").nth(1)).to_be_in_viewport()
    ring = page.locator("#picture .eye").first
    drawn = [float(ring.get_attribute(axis)) for axis in ("cx", "cy")]
    assert drawn == pytest.approx(world.matcher.locate(sketch).pupils[0], abs=0.1)

    page.on("request", lambda request: "identify" in request.url and searches.append(request))
    for x in (60, 100):
        page.locator("#picture").click(position={"x": x, "y": 60})
    page.locator("#file").focus()
    for moves in ([], ["Shift+ArrowLeft"]):
        assert not searches
        expect(page.locator("#correct")).to_have_text("Mark the eyes")
        page.locator("#file").press("Tab")
        page.keyboard.press("Enter")
        expect(page.locator("#canvas .eye").first).to_be_focused()
        for key in (*moves, "Enter"):
            page.keyboard.press(key)
    expect(page.locator("#uncorrect")).to_be_visible()
    back = reply_to(page, "identify", lambda: press(page, "Back to the detected face"))
    assert (len(searches), back["landmarks"]) == (2, answer.landmarks.tolist())


@both_widths
def test_eyes_are_marked_on_a_turned_image_with_no_face_to_find(page, world, tmp_path):
    sketch = world.sample("s021", "sketch")
    # The browser can't show this format.
    with Image.open(sketch.image) as image:
        image.resize((4, 5)).resize(image.size).rotate(180).save(tmp_path / "blur.tiff")
        eyes = np.array(image.size) - 1 - sketch.landmarks[:2]
    search(page, tmp_path / "blur.tiff")
    expect(page.locator("#verdict")).to_have_text(
        "No face found; use a clearer image, or mark the eyes"
    )
    (tmp_path / "blur.tiff").unlink()
    press(page, "Mark the eyes")
    press(page, "Rotate")
    press(page, "Rotate")
    before = page.locator("#canvas").bounding_box()["width"]
    page.get_by_label("Zoom").fill("1")
    assert page.locator("#canvas").bounding_box()["width"] == pytest.approx(2 * before, abs=2)
    page.get_by_label("Zoom").fill("0")
    for eye in eyes[::-1].tolist():
        page.mouse.click(*page.evaluate(ON_SCREEN, eye))
    used = reply_to(page, "identify", lambda: press(page, "Search"))["landmarks"]
    assert np.array(used[:2]) == pytest.approx(eyes, abs=1)
    assert used[4][1] < used[0][1]
    expect(titles(page)).to_have_count(9)


@both_widths
def test_enrolment_asks_before_a_merge_and_leaves_no_view_behind(page, served, world):
    name, view = "<img src=x> & co", page.get_by_label("View")
    search(page, world.photo("s021"))
    reply_to(page, "identify", lambda: view.select_option("photo"))
    held = []
    page.route("**/api/enroll", lambda route: held.append(route), times=1)
    page.get_by_label("Enrol this face as").fill(name)
    with page.expect_request("**/api/enroll"):
        page.locator("#enrol-button").dblclick(force=True)
    expect(page.locator("#enrol-button")).to_have_text("Enrolling…")
    assert len(served) == 8
    held[0].continue_()
    expect(page.locator("#message")).to_have_text(f"Enrolled {name} (1 photo image).")
    expect(titles(page)).to_contain_text([name])

    page.get_by_label("Enrol this face as").fill("meant for the last image")
    search(page, world.sketch("s022"))
    expect(page.get_by_label("Enrol this face as")).to_be_empty()
    expect(view.locator("option:checked")).to_have_text("sketch (auto)")
    search(page, world.photo("s022"))
    for answers in (["Cancel"], ["Add to them", "Cancel"], ["Add to them", "Add anyway"]):
        assert len(served.images("s021")) == 1
        page.get_by_label("Enrol this face as").fill("s021")
        press(page, "Enrol")
        press(page, "Enrol as s021")
        for answer, said in zip(answers, ("same person", "doesn't look like"), strict=False):
            expect(page.locator("#question[open]")).to_contain_text(said)
            expect(page.locator("#question img")).to_have_count(2)
            press(page, answer)
    expect(page.locator("#summary")).to_have_text("9 subjects, 10 templates")

    first, _ = served.images("s021")
    press(page, "Show s021")
    press(page, "Is the chosen face theirs?")
    expect(page.locator("#claim")).to_contain_text("Threshold")
    press(page, "Erase image 2")
    press(page, "Erase")
    expect(page.locator("#images img")).to_have_count(1)
    assert served.images("s021") == [first]


@both_widths
def test_everybody_can_be_found_and_erasure_shows_in_a_second_tab(page, served, world):
    names = [f"t{i:02}" for i in range(40)]
    served.enroll_vectors(
        np.resize(world.vectors("photo"), (40, world.vectors("photo").shape[1])), names
    )
    served.enroll(world.photo("s021"), "José  Müller", metadata={"site": "north"})
    listed, seen = page.locator("#subjects bdi"), []
    expect(page.locator("#summary")).to_contain_text("49 subjects")
    for span in ("1\u201324", "25\u201348", "49\u201349"):
        expect(page.locator("#range")).to_have_text(span)
        seen += listed.all_text_contents()
        page.locator("#next").click(force=True)
    assert seen == [each.name for each in served.subjects()]

    second = page.context.new_page()
    second.goto(page.url)
    search(second, world.photo("s021"))
    expect(second.locator("#faces")).to_contain_text("José")
    search(page, world.photo("s021"))
    page.get_by_label("Only where").fill("site = north")
    page.get_by_label("Find a name").fill("jose muller")
    expect(titles(page)).to_have_text(["Face found", "1. José Müller"])
    expect(listed).to_have_count(1)
    expect(page.locator("#subjects img")).to_have_count(1)
    press(page, "Erase José Müller")
    expect(page.locator("#question")).to_be_visible()
    page.keyboard.press("Enter")
    assert len(served) == 49
    press(page, "Erase José Müller")
    press(page, "Erase")
    expect(page.locator("#range")).to_contain_text("No name contains that")
    expect(second.locator("main")).not_to_contain_text("José")
    expect(titles(second)).to_have_count(11)


@pytest.mark.parametrize("width", [390])
def test_a_damaged_gallery_is_reported_until_it_is_mended(page, served):
    sound = served.path.read_bytes()
    served.path.write_bytes(sound[:200_000])
    page.reload()
    expect(page.get_by_role("alert")).to_contain_text("is damaged")
    served.path.write_bytes(sound)
    expect(page.locator("#subjects li")).to_have_count(8)
    expect(page.get_by_role("alert")).to_be_hidden()


@both_widths
def test_a_person_is_picked_from_a_scene_or_a_video(page, served, world, tmp_path):
    scene = side_by_side(world, "s021", "s022")
    scene.save(tmp_path / "scene.png")
    (tmp_path / "video.png").write_bytes(animation(scene, scene, scene))
    for file in (tmp_path / "scene.png", tmp_path / "video.png"):
        search(page, file)
        people = page.locator("#crowd button")
        expect(people).to_have_count(2)
        for i, answer in enumerate(served.identify_all(file, all_faces=True)):
            people.nth(i).click()
            expect(titles(page)).to_have_text(ranked(answer))
            expect(page.locator(".box.picked")).to_have_attribute("x", str(answer.origin.box[0]))
        page.get_by_label("Enrol this face as").fill(file.stem)
        press(page, "Enrol")
        if answer.match:
            press(page, f"Enrol as {file.stem}")
        expect(page.locator("#message")).to_contain_text(f"Enrolled {file.stem}")
        expect(titles(page).nth(1)).to_have_text(re.compile("scene|video"))
        expect(people.nth(1)).to_have_attribute("aria-pressed", "true")
    search(page, world.photo("s021"), world.photo("s022"))
    expect(page.locator("#file-name")).to_have_text("2 files, taken as one person")
    expect(page.locator("#verdict")).to_contain_text("different people")
    press(page, "They are one person")
    expect(page.locator(".face.probe")).to_contain_text("Pooled2")


@both_widths
def test_a_second_name_is_questioned_found_and_merged(page, served, world):
    served.remove("s021")
    served.enroll(world.photo("s021"), "s021")
    search(page, world.photo("s021"))
    page.get_by_label("Enrol this face as").fill("S021")
    press(page, "Enrol")
    expect(page.locator("#question[open]")).to_contain_text("s021 is already enrolled")
    press(page, "Cancel")
    page.get_by_label("Enrol this face as").fill("<i>alias")
    press(page, "Enrol")
    expect(page.locator("#question[open]")).to_contain_text("already matches s021")
    press(page, "Enrol as <i>alias")
    expect(page.locator("#summary")).to_contain_text("9 subjects")
    press(page, "Find people enrolled twice")
    press(page, "Merge <i>alias into s021")
    press(page, "Merge")
    expect(page.locator("#summary")).to_contain_text("8 subjects")
    expect(page.locator("#duplicates li")).to_have_count(0)
    press(page, "Show s021")
    page.get_by_label("Name", exact=True).fill("ann")
    page.keyboard.press("Enter")
    expect(page.locator("#subject-title")).to_have_text("ann")
    assert served.identify(world.photo("s021")).match == "ann"


def test_a_model_alone_compares_two_behind_a_token(chromium, world):
    pair = world.sketch("s021"), world.photo("s021")
    with serving(world.model, "--token", TOKEN) as address, visit(chromium, address, 390) as page:
        for typed in (f"\u201c{TOKEN}\u201d", f"{TOKEN}x"):
            page.get_by_label("token").fill(typed)
            page.keyboard.press("Enter")
            expect(page.get_by_role("alert")).to_contain_text("isn't this server's token")
        page.get_by_label("token").fill(TOKEN)
        page.keyboard.press("Enter")
        expect(page.locator("#verdict")).to_be_visible()
        for side, image in zip(("probe", "gallery"), pair, strict=True):
            page.set_input_files(f"#{side}-file", image)
        expect(page.locator("#details")).to_contain_text(f"{world.matcher.verify(*pair).score:.3f}")
        expect(page.locator("#verdict")).to_be_in_viewport()


@both_widths
def test_compare_finds_the_person_in_a_group_and_keeps_its_errors(page, world, tmp_path):
    side_by_side(world, "s022", "s021").save(tmp_path / "group.png")
    (tmp_path / "broken.png").write_text("no image")
    page.get_by_role("link", name="Compare two").click()
    expect(page.locator("#verdict")).to_contain_text("Choose an image")
    page.set_input_files("#probe-file", tmp_path / "broken.png")
    expect(page.locator("#verdict")).to_contain_text("isn't an image")
    page.set_input_files("#gallery-file", tmp_path / "group.png")
    expect(page.locator("#gallery-crowd button")).to_have_count(2)
    expect(page.locator("#verdict")).to_contain_text("isn't an image")

    page.evaluate(PASTE, base64.b64encode(world.photo("s021").read_bytes()).decode())
    expect(page.locator("#verdict")).to_have_text("Match")
    assert float(page.locator("#gallery .box.picked").get_attribute("x")) > 150
    page.locator("#gallery-crowd [aria-pressed=false]").click()
    expect(page.locator("#verdict")).to_have_text("No match")

    page.locator("#gallery-correct").click()
    page.get_by_label("Zoom").fill("0")
    for eye in (world.sample("s021", "photo").landmarks[:2] + np.array([200, 0])).tolist():
        page.mouse.click(*page.evaluate(ON_SCREEN, eye))
    marked = reply_to(page, "verify", lambda: page.get_by_label("Zoom").press("Enter"))
    assert marked["score"] > 0.2
    assert float(page.locator("#gallery .eye").first.get_attribute("cx")) > 200

    page.set_input_files("#probe-file", [world.photo("s021"), world.sketch("s021")])
    expect(page.locator("#probe-files img")).to_have_count(2)


@pytest.mark.parametrize("width", [1280])
def test_an_outage_is_no_longer_reported_once_it_is_over(page, world):
    page.route("**/api/**", lambda route: route.abort())
    page.set_input_files("#file", world.photo("s021"))
    press(page, "Find people enrolled twice")
    for place in ("#verdict", "#message", "#trouble"):
        expect(page.locator(place)).to_contain_text("doesn't answer")
    page.unroute("**/api/**")
    expect(page.locator("body")).not_to_contain_text("doesn't answer")


@pytest.mark.parametrize("width", [1280])
def test_a_poor_face_is_questioned_before_it_is_enrolled(page, served, world, tmp_path):
    Image.open(world.photo("s021")).filter(ImageFilter.GaussianBlur(5)).save(tmp_path / "a.png")
    search(page, tmp_path / "a.png")
    page.get_by_label("Enrol this face as").fill("blurred")
    press(page, "Enrol")
    expect(page.locator("#question[open]")).to_contain_text("may not find it again")
    press(page, "Cancel")
    assert len(served) == 8


def test_the_token_lasts_across_pages_and_its_end_hides_a_subject(chromium, gallery):
    with serving(gallery.path, "--token", TOKEN) as address, visit(chromium, address, 390) as page:
        page.get_by_label("token").fill(TOKEN)
        page.keyboard.press("Enter")
        expect(page.locator("#summary")).to_contain_text("8 subjects")
        page.get_by_role("link", name="Compare two").click()
        page.get_by_role("link", name="Search the gallery").click()
        press(page, "Show s021")
        expect(page.locator("#subject")).to_be_visible()
        page.route("**/api/health*", lambda route: route.fulfill(status=401, json={}), times=1)
        expect(page.locator("#subject")).to_be_hidden()
        page.get_by_label("token").fill(TOKEN)
        page.keyboard.press("Enter")
        press(page, "Sign out")
        expect(page.get_by_label("token")).to_be_visible()
        assert "s021" not in page.content()


@pytest.mark.parametrize("width", [1280, 500])  # Firefox's windows are no narrower.
def test_firefox_searches_marks_eyes_and_enrols(firefox, server, served, world, width):
    def wait_for(condition):
        wait = pytest.importorskip("marionette_driver").Wait(firefox, timeout=30)
        wait.until(lambda _: firefox.execute_script(f"return {condition}"))

    def element(selector):
        return firefox.find_element("css selector", selector)

    sketch = world.sample("s021", "sketch")
    firefox.set_window_rect(width=width, height=850)
    firefox.navigate(server[0])
    wait_for("document.querySelector('#subjects img')")
    element("#file").send_keys(str(sketch.image))
    wait_for("document.querySelector('#picture .eye')")
    shown = [each.text for each in firefox.find_elements("css selector", "#faces strong")]
    assert shown == ranked(served.identify(sketch.image))
    assert element("#verdict").rect["y"] < 500

    element("#correct").click()
    wait_for("document.querySelector('#eyes').open")
    mouse = firefox.actions.sequence("pointer", "mouse", {"pointerType": "mouse"})
    for eye in sketch.landmarks[:2].tolist():
        x, y = firefox.execute_script(f"return ({ON_SCREEN})(arguments[0])", [eye])
        mouse.pointer_move(round(x), round(y)).click()
    mouse.perform()
    rings = firefox.find_elements("css selector", "#canvas .eye")
    marked = [[float(ring.get_attribute(axis)) for axis in ("cx", "cy")] for ring in rings]
    assert np.array(marked) == pytest.approx(sketch.landmarks[:2], abs=1)
    element("#eyes .primary").click()
    wait_for("!document.querySelector('#uncorrect').hidden")
    element("#name").send_keys("new")
    element("#enrol-button").click()
    wait_for("document.querySelector('#message').textContent.startsWith('Enrolled new')")
    assert firefox.execute_script("return document.documentElement.scrollWidth <= innerWidth")
