from pathlib import Path, PureWindowsPath

from crossface.gallery.database import transaction


def test_a_gallery_on_a_windows_share_opens(gallery, monkeypatch):
    # The file /tmp/a/b stands in for \\tmp\a\b, since POSIX reads //tmp as /tmp.
    share = PureWindowsPath(f"/{gallery.path}")
    assert not share.as_uri().startswith("file:///")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "absolute", lambda _: share)
        with transaction(gallery.path) as db:
            assert db.execute("SELECT count(*) FROM subjects").fetchone() == (8,)
