import json

import pytest
from PIL import Image

from crossface import FaceSet, Gallery, Matcher
from crossface.inspection import inspect_images
from tests.server.test_people import animation, side_by_side


def test_a_video_shows_each_person_as_a_search_finds_them(cli, world, gallery, tmp_path):
    video, sheet = tmp_path / "video.png", tmp_path / "sheet.html"
    video.write_bytes(animation(*[side_by_side(world, "s021", "s022")] * 3))
    run = cli("inspect", video, "--model", world.model, "--json", "-o", sheet)
    results, answers = json.loads(run.out)["results"], gallery.identify_all(video)
    assert len(results) == 2
    for result, answer in zip(results, answers, strict=True):
        (face,) = result["faces"]
        assert result["image"] == f"{answer.probe}, frame {answer.origin.best_frame}"
        assert (tuple(face["box"]), face["quality"]) == (answer.origin.box, answer.quality)
    assert sheet.read_text().count("data:image/jpeg") == 4


def test_a_video_of_nobody_is_reported(world):
    video = animation(*[Image.linear_gradient("L").rotate(90)] * 2)
    (result,) = inspect_images(world.matcher, video)
    assert "no face found" in result.declined


def test_a_set_shows_each_of_its_images(world):
    photos = [world.photo("s021"), world.photo("s022")]
    results = inspect_images(world.matcher, FaceSet(photos))
    assert [(each.name, len(each.faces)) for each in results] == [(str(p), 1) for p in photos]


def test_faces_are_numbered_as_all_faces_numbers_them(world, gallery, tmp_path):
    portraits = [Image.open(world.photo(name)) for name in ("s021", "s022")]
    scene = Image.new("RGB", (900, 320), "gray")
    scene.paste(portraits[0].resize((240, 300)), (0, 0))
    scene.paste(portraits[1].resize((200, 250)), (350, 30))
    (result,) = inspect_images(world.matcher, scene)
    assert [face.used for face in result.faces] == [False, True]
    for face, answer in zip(result.faces, gallery.identify_all(scene, all_faces=True), strict=True):
        assert face.box == pytest.approx(answer.origin.box, abs=8)


def test_it_says_when_enrolling_would_refuse_a_face(real_data, tmp_path):
    images = sorted((real_data / "lighting" / "dark").glob("yaleB15*"))
    results = inspect_images(Matcher(), images)
    refused = {each.name for each in results for f in each.faces if f.used and f.refused}
    done = Gallery(tmp_path / "g.db", Matcher()).enroll(images)
    assert refused == {each.name for each in done.failures if each.code == "poor-quality"} != set()
