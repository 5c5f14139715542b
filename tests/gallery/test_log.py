"""What answers say of where they came from, and what the log keeps."""

import hashlib
import json
import re
from datetime import UTC, datetime
from pathlib import Path
from typing import get_args

import pytest

import crossface
from crossface import FaceSet, Gallery
from crossface.errors import Code


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def lines_of(log):
    return [json.loads(line) for line in log.read_text().splitlines()]


def test_an_answer_and_its_sheet_say_what_was_searched(cli, gallery, world, tmp_path):
    gallery.enroll(world.photo("s022"), "s022", metadata={"site": "north"})
    probe, sheet = world.sketch("s021"), tmp_path / "sheet.html"
    options = "--where", "site=north", "--case", "<b>7</b>", "--html", sheet, "--json"
    answer = json.loads(cli("identify", gallery.path, probe, *options).out)
    assert abs(datetime.now(UTC) - datetime.fromisoformat(answer["time"])).total_seconds() < 60
    facts = crossface.__version__, world.matcher.fingerprint, gallery.provenance().revision
    assert (answer["version"], answer["model"], answer["revision"]) == facts
    assert (answer["where"], answer["case"]) == ({"site": ["north"]}, "<b>7</b>")
    assert answer["results"][0]["probe_sha256"] == sha256(probe)
    page = sheet.read_text()
    shown = "site=north", "No match among those searched", "&lt;b&gt;7", sha256(probe), facts[2]
    assert [text for text in shown if text not in page] == []
    assert gallery.identify(probe).provenance.case is None
    files = [probe, world.sketch("s022")]
    assert gallery.identify(FaceSet(files, force=True)).probe_sha256 == list(map(sha256, files))


def test_the_revision_changes_with_every_change_and_with_nothing_else(gallery, world):
    changes = [
        lambda: gallery.enroll(world.photo("s021"), "s021", metadata={"a": 1}),
        lambda: gallery.rename("s021", "ann"),
        lambda: gallery.merge("ann", "s022", force=True),
        lambda: gallery.remove("s023"),
    ]
    seen = {gallery.provenance().revision}
    for change in changes:
        change()
        seen |= {
            gallery.provenance().revision,
            gallery.identify(world.photo("s024")).provenance.revision,
        }
    assert len(seen) == 5


def test_each_action_gets_one_private_line_with_no_face_in_it(cli, gallery, world, tmp_path):
    log, probe, photo = tmp_path / "log.jsonl", world.sketch("s021"), world.photo("s021")
    (pairs := tmp_path / "pairs.csv").write_text(f"probe,gallery\n{probe},{photo}\n{probe},no.png")
    for command in [
        ("identify", gallery.path, probe, tmp_path / "missing.png"),
        ("verify", probe, photo, "--model", world.model),
        ("verify", probe, gallery.path, "--subject", "s021"),
        ("verify", "--pairs", pairs, "--model", world.model),
        ("verify", probe, pairs, "--model", world.model),
        ("enroll", gallery.path, photo, "--subject", "ann"),
        ("gallery", "rename", gallery.path, "ann", "bob"),
        ("gallery", "merge", gallery.path, "s021", "bob"),
        ("gallery", "remove", gallery.path, "s021"),
    ]:
        cli(*command, "--log", log, "--case", "7")
    lines = lines_of(log)
    actions = ["identify"] * 2 + ["verify"] * 5 + ["enroll", "rename", "merge", "erase"]
    assert [line["action"] for line in lines] == actions
    assert [n for n, line in enumerate(lines) if line.get("verdict") == "failed"] == [1, 5, 6]
    assert {(line["case"], line["model"]) for line in lines} == {("7", world.matcher.fingerprint)}
    assert {lines[n]["probe_sha256"] for n in (0, 2, 3, 4)} == {sha256(probe)}
    assert (lines[7]["image_sha256"], lines[-1]["subject"]) == (sha256(photo), "s021")
    assert lines[-1]["revision"] == gallery.provenance().revision
    assert max(map(len, log.read_text().splitlines())) < 2000
    assert log.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("log", ["/dev/full", "no/such/folder.jsonl", "the gallery"])
def test_nothing_is_done_that_cant_be_recorded(cli, gallery, world, log):
    before, photo = gallery.path.read_bytes(), world.photo("s021")
    for command in [
        ("identify", gallery.path, photo),
        ("verify", photo, photo, "--model", world.model),
        ("enroll", gallery.path, photo, "--subject", "ann"),
        ("gallery", "rename", gallery.path, "s021", "bob"),
        ("gallery", "merge", gallery.path, "s021", "s022", "--force"),
        ("gallery", "remove", gallery.path, "s021"),
        ("gallery", "reenroll", gallery.path, "--model", world.model),
    ]:
        run = cli(*command, "--log", gallery.path if log == "the gallery" else log)
        assert (run.status, run.out, run.err.count("\n")) == (2, "", 1)
    assert gallery.path.read_bytes() == before


def test_a_line_that_was_cut_short_spoils_no_other(gallery, world, tmp_path):
    (log := tmp_path / "log.jsonl").write_text('{"action": "ide')
    Gallery(gallery.path, log=log).remove("s021")
    assert json.loads(log.read_text().splitlines()[1])["subject"] == "s021"


def test_notes_and_errors_have_codes_which_the_manual_lists(cli, gallery, world):
    photo = world.photo("s021")
    answer = json.loads(cli("verify", photo, photo, "--model", world.model, "--json").out)
    assert len(answer["notes"]) == len(answer["note_codes"])
    assert "same-picture" in answer["note_codes"]
    assert cli("gallery", "remove", gallery.path, "nobody").err.endswith("[unknown-subject]\n")
    page = (Path(__file__).parents[2] / "docs" / "records.md").read_text()
    assert set(get_args(Code)) <= set(re.findall(r"`([a-z-]+)`", page))
