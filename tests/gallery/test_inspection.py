import json

from PIL import Image

from crossface import FaceSet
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
