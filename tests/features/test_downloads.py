import hashlib
import json
import shutil
import subprocess
import sys
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import onnx
import pytest

from crossface import Matcher
from crossface.datasets import make_faces
from crossface.errors import InputError, MissingDependencyError
from crossface.features.extractors import parse_feature
from crossface.runtime.weights import WEIGHTS, HubFile
from tests.features.test_networks import write_network

OLD, NEW = "a" * 40, "b" * 40


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A stand-in on loopback for the repository owner/net, with a folder for each commit."""
    hub = SimpleNamespace(main=OLD, folder=tmp_path / "served", requests=[])

    def answer(path):
        if path.startswith("/api/models/owner/net/"):
            card = {"id": "owner/net", "sha": hub.main, "cardData": {"license": "cc-by-nc-4.0"}}
            return json.dumps(card).encode()
        file = hub.folder / path.replace("/main/", f"/{hub.main}/").removeprefix(
            "/owner/net/resolve/"
        ).lstrip("/")
        return file.read_bytes() if file.is_file() else None

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            hub.requests.append({name.lower(): value for name, value in self.headers.items()})
            content = answer(self.path)
            self.send_response(404 if content is None else 200)
            self.send_header("Content-Length", str(len(content or b"")))
            self.send_header("ETag", f'"{hashlib.sha1(content or b"").hexdigest()}"')
            self.send_header("X-Repo-Commit", hub.main)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(answer(self.path) or b"")

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("HF_TOKEN", "hf_private")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
    monkeypatch.setenv("CROSSFACE_MODELS", str(tmp_path / "models"))
    monkeypatch.delenv("HF_HUB_OFFLINE")
    for commit in OLD, NEW:
        (hub.folder / commit).mkdir(parents=True)
    (hub.folder / OLD / "net.onnx").write_bytes(b"weights")
    digest = hashlib.sha256(b"weights").hexdigest()
    hub.weights = replace(WEIGHTS["sface"], source=HubFile("owner/net", "net.onnx"), sha256=digest)
    yield hub
    server.shutdown()
    server.server_close()


def run_apart(code):
    """What the code writes to stderr. The hub's client reads its settings once, on import."""
    imports = "from crossface.runtime.weights import HubFile, Weights; import crossface.cli"
    command = [sys.executable, "-c", f"{imports}; {code}"]
    return subprocess.run(command, capture_output=True, text=True).stderr


def assert_anonymous(requests):
    assert not any("authorization" in headers for headers in requests)
    assert {headers["user-agent"] for headers in requests} == {"crossface"}


def test_importing_the_hubs_client_first_sends_nothing_more(hub, monkeypatch):
    monkeypatch.delenv("HF_HUB_DISABLE_TELEMETRY", raising=False)
    run_apart(f"import huggingface_hub.constants; {hub.weights!r}.fetch()")
    n_requests = len(hub.requests)
    hub.weights.path.unlink()
    run_apart(f"{hub.weights!r}.fetch()")
    assert len(hub.requests) == 2 * n_requests
    assert_anonymous(hub.requests)


def test_a_download_is_announced_checked_made_once_and_anonymous(hub):
    weights = hub.weights
    said = run_apart(f"{weights!r}.fetch()")
    assert "Error" not in said
    assert "Licence: Apache-2.0" in said.splitlines()[0]
    assert list(weights.path.parent.iterdir()) == [weights.path]
    assert_anonymous(hub.requests)
    hub.requests.clear()
    assert weights.fetch().read_bytes() == b"weights"
    assert not hub.requests
    weights.path.write_bytes(b"other")
    with pytest.raises(MissingDependencyError, match="SHA-256 differs"):
        weights.fetch()


@pytest.mark.parametrize(
    ("fault", "cause"),
    [({"sha256": "0" * 64}, "wrong SHA-256"), ({"source": HubFile("a/gone", "net.onnx")}, "404")],
)
def test_a_failed_download_leaves_nothing_and_names_its_cause_and_the_ways_out(hub, fault, cause):
    weights = replace(hub.weights, **fault)
    message = run_apart(f"{weights!r}.fetch()").splitlines()[-1]
    for part in ("net.onnx", cause, str(weights.path.parent), "--features dsift"):
        assert part in message
    assert weights.status() == "missing"


def test_a_model_keeps_the_revision_of_a_network_from_the_hub(hub, tmp_path):
    for seed, commit in enumerate([OLD, NEW]):
        path = hub.folder / commit / "onnx" / "net.onnx"
        path.parent.mkdir()
        write_network(path, seed)
        onnx.save(onnx.load(path), path, save_as_external_data=True, location="net.onnx_data")
    name, faces = "hf:owner/net/onnx/net.onnx", make_faces(4)
    said = run_apart(f"crossface.cli.main(['models', 'download', {name!r}])")
    assert "Licence: cc-by-nc-4.0" in said.splitlines()[0]
    assert_anonymous(hub.requests)

    hub.requests.clear()
    matcher = Matcher(f"adaface:{name}", "hda", detector="haar").fit(faces)
    assert not hub.requests
    matcher.save(tmp_path / "model.cfm")
    loaded = Matcher.load(tmp_path / "model.cfm")
    assert loaded.features == [f"adaface:hf:owner/net@{OLD}/onnx/net.onnx"]
    expected = matcher.embed(faces).templates

    # On another machine, after the repository has moved on.
    shutil.rmtree(tmp_path / "models")
    hub.main = NEW
    model = f"crossface.Matcher.load({str(tmp_path / 'model.cfm')!r})"
    embed = f"import crossface.datasets as d; {model}.embed(d.make_faces(1))"
    assert "Error" not in run_apart(embed)
    assert (loaded.embed(faces).templates == expected).all()

    write_network(HubFile("owner/net", "onnx/net.onnx", OLD).path, seed=1)
    with pytest.raises(InputError, match="isn't the network that this model was trained with"):
        loaded.embed(faces)


@pytest.mark.parametrize("name", ["a/net.onnx", "a/b", "a/b/../net.onnx", "a/b@../net.onnx"])
def test_a_bad_address_is_refused(name):
    with pytest.raises(InputError, match="write hf:OWNER/REPO/FILE"):
        parse_feature(f"hf:{name}")


def test_insightfaces_own_copy_is_used_where_it_lies(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    path = tmp_path / ".insightface/models/buffalo_l/w600k_r50.onnx"
    path.parent.mkdir(parents=True)
    write_network(path)
    assert WEIGHTS["buffalo_l"].status() == "damaged"
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    monkeypatch.setitem(WEIGHTS, "buffalo_l", replace(WEIGHTS["buffalo_l"], sha256=digest))
    faces = make_faces(2)
    named, by_path = (
        Matcher(name, detector="haar").embed(faces).templates
        for name in ("buffalo_l", "arcface:~/.insightface/models/buffalo_l/w600k_r50.onnx")
    )
    assert (named == by_path).all()
