"""Folders, files and disks as people have them: nothing is skipped or lost in silence."""

import resource
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tifffile

from crossface.datasets.folders import find_images
from crossface.errors import ImageError
from crossface.experiments.score_files import read_scores
from crossface.vision.images import read_image


def test_a_shares_bins_are_passed_over_and_a_dead_link_is_reported(cli, world, tmp_path):
    share = tmp_path / "share"
    for folder in ("ann", "#recycle/bob", "@Recycle/cy", "#snapshot/monday/ann"):
        (share / folder).mkdir(parents=True)
        shutil.copy(world.photo("s021"), share / folder)
    (share / "dee").symlink_to("not-mounted", target_is_directory=True)
    run = cli("enroll", tmp_path / "g.db", share, "--model", world.model)
    assert "holds 1 subject and 1 template" in run.out
    assert "dee: the link leads nowhere" in run.err


def test_only_a_live_photos_clip_and_a_photos_raw_original_are_passed_over(tmp_path):
    for name in ("a.jpg", "a.MOV", "b.jpg", "b.CR3", "c.CR3"):
        (tmp_path / name).write_bytes(b"x")
    (tmp_path / "b.MOV").write_bytes(b"..com.apple.quicktime.content.identifier..")
    assert [name for (name,) in find_images(tmp_path)] == ["a.jpg", "a.MOV", "b.jpg", "c.CR3"]


def test_a_raw_files_thumbnail_is_not_taken_for_its_picture(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(40, 60, 3), dtype=np.uint8)
    with tifffile.TiffWriter(tmp_path / "a.dng") as raw:
        raw.write(pixels, subfiletype=1, subifds=1, photometric="rgb")
        raw.write(np.zeros((400, 600), np.uint16), photometric=32803)
    with pytest.raises(ImageError, match="is RAW"):
        read_image(tmp_path / "a.dng")


def test_an_empty_cell_declines_its_own_pair_alone(world, tmp_path):
    sketch, photo = world.sketch("s021"), world.photo("s021")
    rows = "probe;gallery", f"{sketch};{photo}", f"{sketch};", f" ;{photo}", f"{photo};{photo}"
    (tmp_path / "pairs.csv").write_text("\r\n".join(rows), "utf-8-sig")
    outcomes = world.matcher.verify_pairs(tmp_path / "pairs.csv")
    assert outcomes[0].score == world.matcher.verify(sketch, photo).score
    assert ["empty cell" in str(each) for each in outcomes] == [False, True, True, False]


@pytest.mark.parametrize("cell", ["n/a", "#DIV/0!", "#N/A", "#NAME?", "NA", "Err:502", ""])
def test_a_spreadsheets_error_is_a_failed_comparison(cell, tmp_path):
    rows = "label;score", "1;0,75", f"1;{cell}", "-1;0,125", "-1;0,25"
    (tmp_path / "scores.csv").write_text("\n".join(rows))
    with pytest.warns(UserWarning, match="row 3: no score"):
        assert read_scores(tmp_path / "scores.csv").rates(0.5) == (0, 0.5)


@pytest.mark.parametrize("room", [0, 40_000])
def test_a_full_disk_leaves_no_gallery_and_names_the_cure(world, room, tmp_path):
    command = "enroll", tmp_path / "g.db", world.photo("s021"), "--model", world.model
    run = subprocess.run(
        [sys.executable, "-m", "crossface", *command],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
        capture_output=True,
        text=True,
    )
    assert (run.returncode, "g.db" in run.stderr, "free some space" in run.stderr) == (2, 1, 1)
    assert not list(tmp_path.iterdir())


def test_a_killed_runs_draft_is_removed_by_the_next_and_a_live_ones_is_kept(tmp_path):
    def writer(action):
        code = "import os, sys\nfrom crossface.files import atomic_write\n"
        code += f"with atomic_write(sys.argv[1]): print(flush=True); {action}"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return subprocess.Popen([sys.executable, "-c", code, tmp_path / "out"], **pipes)

    with writer("sys.stdin.read()") as live:
        live.stdout.readline()
        writer("os._exit(9)").communicate()
        assert len(list(tmp_path.glob(".*.part"))) == 2
        writer("pass").communicate()
        assert len(list(tmp_path.glob(".*.part"))) == 1
    assert (live.returncode, [each.name for each in tmp_path.iterdir()]) == (0, ["out"])
