import io
import json
import subprocess
import sys

import pytest
from fastapi.testclient import TestClient
from PIL import Image

from crossface import Gallery, Matcher
from crossface.errors import InputError
from crossface.metrics import one_in
from crossface.server import Access, access, make_app

TOKEN = "a-token-of-some-length"


def connect(gallery, rules=None):
    """A client that calls the application directly, with no socket."""
    return TestClient(make_app(Gallery(gallery.path), rules), base_url="http://127.0.0.1:8000")


@pytest.fixture
def client(gallery):
    return connect(gallery)


def post(client, route, image, **fields):
    data = image if isinstance(image, bytes) else image.read_bytes()
    return client.post(f"/api/{route}", files={"image": data}, data=fields)


def encoded(image, kind, **options):
    stream = io.BytesIO()
    image.save(stream, kind, **options)
    return stream.getvalue()


def test_identify_gives_the_gallerys_answer(client, gallery, world):
    sketch = world.sample("s021", "sketch")
    eyes = sketch.landmarks[:2]
    for fields, landmarks in [({}, None), ({"eyes": ",".join(map(str, eyes.flat))}, eyes)]:
        reply = post(client, "identify", sketch.image, top=3, fpir=0.3, **fields).json()
        answer = gallery.identify(sketch.image, top=3, fpir=0.3, landmarks=landmarks)
        assert [(c["subject"], c["score"]) for c in reply["candidates"]] == [
            (c.subject, c.score) for c in answer.candidates
        ]
        assert (reply["match"], reply["landmarks"]) == (answer.match, answer.landmarks.tolist())
        assert reply["thumbnail"].startswith("data:image/jpeg;base64,")


def test_verify_gives_the_matchers_answer(client, world):
    pair = {"probe": world.sketch("s021"), "gallery_image": world.photo("s021")}
    files = {field: path.read_bytes() for field, path in pair.items()}
    reply = client.post("/api/verify", files=files, data={"fmr": 0.05}).json()
    decision = world.matcher.verify(*pair.values(), fmr=0.05)
    assert (reply["match"], reply["threshold"]) == (decision.match, decision.threshold)
    assert reply["score"] == pytest.approx(decision.score)


def test_enrol_list_and_remove(client, world):
    name, photo = "../s 1?&#<é>", world.photo("s021")
    for added in (1, 0):
        reply = post(client, "enroll", photo, subject=name, metadata='{"n": [1]}').json()
        assert (reply["added"], reply["already_enrolled"]) == (added, 1 - added)
    listed = client.get("/api/subjects", params={"containing": "<É"}).json()
    assert listed == [{"name": name, "templates": {"photo": 1}, "metadata": {"n": [1]}}]
    assert len(client.get("/api/subjects", params={"limit": 3}).json()) == 3
    assert client.delete("/api/subjects", params={"subject": name}).json() == {"removed": 1}
    assert client.delete("/api/subjects", params={"subject": name}).status_code == 404


def test_another_face_under_an_enrolled_name_needs_force(client, gallery, world):
    assert post(client, "enroll", world.photo("s022"), subject="s021").status_code == 409
    assert len(gallery.images("s021")) == 1
    assert post(client, "enroll", world.photo("s022"), subject="s021", force=True).json()["added"]


def test_changes_made_elsewhere_show_at_once(client, gallery, world):
    def found():
        reply = post(client, "identify", world.sketch("s021")).json()
        return {candidate["subject"] for candidate in reply["candidates"]}

    before = found()
    gallery.remove("s021")
    gallery.enroll(world.photo("s021"), "new")
    assert found() == before - {"s021"} | {"new"}
    other = Matcher(features="hog", method="none", detector="haar").fit(world.faces)
    gallery.reenroll(other)
    first = post(client, "identify", world.sketch("s022")).json()["candidates"][0]
    assert first["score"] == gallery.identify(world.sketch("s022")).candidates[0].score


def test_a_preview_is_upright_and_small(client):
    exif = Image.Exif()
    exif[274] = 6
    image = encoded(Image.linear_gradient("L").resize((2000, 1000)), "JPEG", exif=exif)
    reply = post(client, "preview", image).json()
    assert (reply["width"], reply["height"]) == (1000, 2000)
    assert len(reply["image"]) < 100_000


def test_bad_input_gets_a_reason(client, world):
    photo = world.photo("s021")
    for reply, said in [
        (post(client, "identify", b"words"), "isn't an image"),
        (post(client, "identify", photo.read_bytes()[:300]), "truncated"),
        (post(client, "identify", photo, view="nir"), "choose from"),
        (post(client, "identify", photo, top=0), "top"),
        (post(client, "identify", photo, fpir="nan"), "fpir"),
        (post(client, "identify", photo, eyes="1,2,3"), "four numbers"),
        (post(client, "identify", photo, eyes="nan,1,2,3"), "landmark"),
        (post(client, "identify", photo, eyes="120,100,60,100"), "eye"),
        (post(client, "identify", photo, where="site=north"), "JSON object"),
        (post(client, "enroll", photo), "subject"),
        (post(client, "enroll", photo, subject="s", frame=0), "frame is for a video"),
        (post(client, "enroll", photo, subject="s", metadata="[1]"), "JSON object"),
        (post(client, "enroll", photo, subject="s", metadata='{"n": NaN}'), "JSON object"),
        (client.post("/api/identify", data={"image": str(photo)}), "image"),
    ]:
        assert reply.status_code == 422, said
        assert said in reply.json()["detail"]


def test_advice_names_no_command_line_option(client, world):
    faceless = encoded(Image.linear_gradient("L"), "PNG")
    pair = {"probe": world.sketch("s021").read_bytes(), "gallery_image": faceless}
    no_face = "no face found; use a clearer image, or mark the eyes"
    assert post(client, "identify", faceless).json()["detail"] == no_face
    assert client.post("/api/verify", files=pair).json()["detail"] == f"gallery image: {no_face}"
    other = post(client, "enroll", world.photo("s022"), subject="s021").json()["detail"]
    assert other.endswith("; force it if they are one person")
    narrowed = post(client, "identify", world.photo("s022"), where='{"a": 1}').json()["detail"]
    assert narrowed.endswith("enrol images with metadata")


def test_pages_are_served_rendered_and_their_templates_are_not(client):
    for address in ("/", "/compare.html"):
        page = client.get(address).text
        assert (page.count('id="sign-in"'), "{%" in page, "{{" in page) == (1, False, False)
    assert client.get("/base.html").status_code == 404


def test_a_damaged_gallery_is_unavailable(client, gallery):
    gallery.path.write_bytes(gallery.path.read_bytes()[:200_000])
    assert client.get("/api/health").status_code == 503


def test_a_moved_gallery_is_unavailable_and_gives_no_command(client, gallery, world):
    gallery.path.rename(gallery.path.with_name("moved.db"))
    for reply in (client.get("/api/health"), post(client, "identify", world.photo("s021"))):
        assert reply.status_code == 503
        assert reply.json()["detail"].endswith("doesn't exist; tell whoever runs this server")


def test_subjects_are_paged_with_pictures_and_one_image_is_erased(client, gallery, world):
    query = {"after": "s026", "thumbnails": True}
    first, second = client.get("/api/subjects", params=query).json()
    assert (first["name"], second["name"]) == ("s027", "s028")
    assert client.get("/api/images?subject=s027").json() == first["images"]
    assert first["images"][0]["thumbnail"].startswith("data:image/jpeg")
    query = {"subject": "s027", "key": first["images"][0]["key"]}
    statuses = [client.delete("/api/images", params=query).status_code for _ in range(2)]
    assert (statuses, len(gallery)) == ([200, 404], 7)


def test_a_search_is_narrowed_and_one_subject_is_verified(client, gallery, world):
    gallery.enroll(world.photo("s021"), "north", metadata={"site": "north"})
    sketch = world.sketch("s021")
    reply = post(client, "identify", sketch, where='{"site": ["north"]}').json()
    assert [each["subject"] for each in reply["candidates"]] == ["north"]
    reply = post(client, "verify-subject", sketch, subject="north").json()
    decision = gallery.verify(sketch, "north")
    assert (reply["score"], reply["match"]) == (decision.score, decision.match)
    assert reply["readable_fmr"] == one_in(decision.estimated_fmr)
    assert post(client, "verify-subject", sketch, subject="nobody").status_code == 404


def test_a_model_alone_verifies_and_keeps_no_gallery(world):
    client = TestClient(make_app(world.matcher), base_url="http://127.0.0.1:8000")
    pair = {"probe": world.sketch("s021"), "gallery_image": world.photo("s021")}
    reply = client.post("/api/verify", files={k: path.read_bytes() for k, path in pair.items()})
    assert reply.json()["score"] == pytest.approx(world.matcher.verify(*pair.values()).score)
    assert post(client, "enroll", pair["probe"], subject="s").status_code == 404


def test_a_missing_network_stops_the_server_at_once(tmp_path, monkeypatch):
    Gallery(tmp_path / "g.db", Matcher(features="hog"))
    command = [sys.executable, "-m", "crossface", "serve", tmp_path / "g.db", "--port", "0"]
    monkeypatch.setenv("CROSSFACE_MODELS", str(tmp_path))
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, "Serving" in done.stderr) == (2, False)
    assert "yunet" in done.stderr.lower()


def test_size_and_pixels_are_capped(client, monkeypatch):
    assert post(client, "preview", encoded(Image.new("1", (9000, 9000)), "PNG")).status_code == 413
    monkeypatch.setattr(access, "MAX_BODY_BYTES", 1000)
    assert post(client, "identify", bytes(2000)).status_code == 413
    form = {"Content-Type": "multipart/form-data; boundary=b"}
    unannounced = client.post("/api/identify", content=iter([bytes(600)] * 2), headers=form)
    assert unannounced.status_code == 413


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:9000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Origin": "http://127.0.0.1:8000"}, 200),
        ({"Host": "site.example"}, 400),
        ({"Host": "localhost.site.example:8000"}, 400),
        ({"Host": "192.0.2.1"}, 400),
        ({"Origin": "http://site.example"}, 403),
        ({"Origin": "http://127.0.0.1:9000"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
    ],
)
def test_host_and_origin_are_checked(client, gallery, headers, status):
    assert client.delete("/api/subjects?subject=s021", headers=headers).status_code == status
    assert len(gallery) == 8 - (status == 200)


def test_beyond_loopback_needs_a_token(cli, gallery, monkeypatch):
    monkeypatch.setattr("socket.create_server", None)
    monkeypatch.delenv("CROSSFACE_TOKEN", raising=False)
    for options in (["--host", "0.0.0.0"], ["--host", ""], ["--allow-host", "faces.example"]):
        run = cli("serve", gallery.path, *options)
        assert run.status == 2
        assert "needs a token" in run.err
    with pytest.raises(InputError, match="16 or more"):
        Access("0.0.0.0", "short")


def test_every_route_of_the_api_needs_the_token(gallery):
    client = connect(gallery, Access("0.0.0.0", TOKEN, ["faces.example"]))
    routes = client.get("/openapi.json").json()["paths"]
    assert {f"/api/{name}" for name in ("verify", "identify", "enroll", "health")} < set(routes)
    assert client.get("/livez").text == "ok"
    del routes["/livez"]
    for route, methods in routes.items():
        for method in methods:
            for headers in ({}, {"Authorization": f"Bearer {TOKEN}x"}):
                assert client.request(method, route, headers=headers).status_code == 401
    for host, status in [("faces.example", 200), ("192.0.2.1:8000", 200), ("other.example", 400)]:
        headers = {"Authorization": f"Bearer {TOKEN}", "Host": host}
        assert client.get("/api/health", headers=headers).status_code == status


def test_a_busy_port_gets_one_line(cli, gallery):
    import socket

    with socket.create_server(("127.0.0.1", 0)) as taken:
        run = cli("serve", gallery.path, "--port", taken.getsockname()[1])
    assert run.status == 2
    assert "change --host or --port" in run.err


def test_without_the_extra_the_error_names_it(cli, gallery, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("crossface.server")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    run = cli("serve", gallery.path)
    assert run.status == 2
    assert "'serve' extra" in run.err


def test_the_search_token_changes_nothing(gallery, world):
    before, photo = gallery.path.read_bytes(), world.photo("s021")
    client = connect(gallery, Access(token=TOKEN, search_token=TOKEN[::-1]))
    client.headers["Authorization"] = f"Bearer {TOKEN[::-1]}"
    assert post(client, "identify", photo).json()["candidates"][0]["subject"] == "s021"
    assert not client.get("/api/health").json()["may_change"]
    for reply in (
        post(client, "enroll", photo, subject="ann"),
        client.post("/api/rename", data={"subject": "s021", "name": "ann"}),
        client.post("/api/merge", data={"keep": "s021", "other": "s022", "force": True}),
        client.delete("/api/subjects?subject=s021"),
        client.delete("/api/images?subject=s021&key=0"),
    ):
        assert (reply.status_code, reply.json()["code"]) == (403, "forbidden")
    assert gallery.path.read_bytes() == before
    client.headers["Authorization"] = f"Bearer {TOKEN}"
    assert client.delete("/api/subjects?subject=s021").status_code == 200


def test_a_field_that_would_be_ignored_is_refused(client, world):
    photo = world.photo("s021")
    for reply, name in [
        (post(client, "identify", photo, threshold=0.9), "threshold"),
        (post(client, "identify?top=1", photo), "top"),
        (client.get("/api/subjects?name=s021"), "name"),
    ]:
        assert (reply.status_code, reply.json()["code"]) == (422, "bad-input")
        assert f"field {name!r}" in reply.json()["detail"]


def test_answers_are_logged_and_counted(gallery, world, tmp_path):
    log, photo = tmp_path / "log.jsonl", world.photo("s021")
    client = TestClient(make_app(Gallery(gallery.path), log=log), base_url="http://127.0.0.1")
    reply = post(client, "identify", photo, case="7").json()
    assert reply["revision"] == client.get("/api/health").json()["revision"]
    assert (
        post(client, "identify", encoded(Image.linear_gradient("L"), "PNG")).json()["code"]
        == "no-face"
    )
    with Image.open(photo) as image:
        odd = post(client, "identify", encoded(image.resize((40, 50)).resize(image.size), "PNG"))
    client.delete("/api/subjects?subject=s021&case=8")
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    assert [line["case"] for line in lines] == ["7", None, None, "8"]
    for name in "time", "version", "model", "revision", "case", "probe_sha256":
        assert lines[0][name] == reply[name]
    assert "unfamiliar" in odd.json()["note_codes"]
    text = client.get("/metrics").text
    assert 'crossface_answers_total{action="identify",verdict="failed"} 1.0' in text
    assert 'crossface_noted_answers_total{code="unfamiliar"} 1.0' in text
    assert 'crossface_request_seconds_count{route="identify",status="200"} 2.0' in text
    assert "s021" not in text
