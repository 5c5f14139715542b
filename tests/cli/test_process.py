"""How a command behaves as a process: its streams, signals and exit status."""

import os
import signal
import subprocess
import sys

import pytest

from crossface import Matcher

CROSSFACE = [sys.executable, "-m", "crossface"]


def with_command(body):
    """The command line, running a command that has this body."""
    code = (
        "from crossface.cli import main\nfrom crossface.cli import app\n"
        f"@app.command()\ndef trial():\n    {body}\nmain(['trial'])"
    )
    return [sys.executable, "-c", code]


@pytest.fixture
def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


@pytest.mark.parametrize(("error", "status"), [(KeyError, 3), (MemoryError, 2)])
def test_a_crash_is_not_reported_as_no_match(cli, monkeypatch, drawn_model, error, status):
    def crash(*_, **__):
        raise error

    monkeypatch.setattr(Matcher, "verify", crash)
    done = cli("verify", "a.png", "b.png", "--model", drawn_model)
    assert done.status == status
    assert done.err.splitlines()[-1].startswith("error: ")
    assert ("Traceback" in done.err) == (status == 3)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
def test_a_signal_leaves_no_part_file(tmp_path, number):
    command = with_command(
        f"import signal, time; signal.signal(2, signal.default_int_handler)\n"
        f"    from crossface.files import atomic_write\n"
        f"    with atomic_write({str(tmp_path / 'out')!r}): print(flush=True); time.sleep(60)"
    )
    # A test run under nohup would hand on an ignored SIGHUP.
    command[-1] = "import signal; signal.signal(1, signal.SIG_DFL)\n" + command[-1]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        assert len(list(tmp_path.iterdir())) == 1
        process.send_signal(number)
    assert process.returncode == 128 + number
    assert not list(tmp_path.iterdir())


def test_a_closed_pipe_does_not_stop_the_report(tmp_path, closed_pipe):
    (tmp_path / "scores").write_text("1 0.9\n1 0.8\n-1 0.1\n-1 0.85\n")
    command = [*CROSSFACE, "metrics", tmp_path / "scores", "-o", tmp_path / "report"]
    assert subprocess.run(command, stdout=closed_pipe, stderr=closed_pipe).returncode == 0
    assert list((tmp_path / "report").glob("*.html"))


@pytest.mark.parametrize("body", ["print('x')", "print('x' * 10**6)", "app(['--help'])"])
def test_a_closed_pipe_does_not_change_the_status(closed_pipe, body):
    done = subprocess.run(with_command(body), stdout=closed_pipe, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (0, b"")


def test_an_ascii_locale_spells_names_out(cli, tmp_path, drawn_model, drawn_manifest):
    gallery, photo = tmp_path / "people.db", drawn_manifest.parent / "photo/s003/1.png"
    assert cli("enroll", gallery, photo, "--subject", "Zoë", "--model", drawn_model).status == 0
    locale = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONIOENCODING": ""}
    assert rb"Zo\xeb" in subprocess.check_output(
        [*CROSSFACE, "gallery", "list", gallery], env=locale
    )


def test_the_main_commands_need_no_home(cli, drawn_manifest, tmp_path, monkeypatch):
    def no_account(uid):
        raise KeyError(uid)

    for name in ("HOME", "XDG_CACHE_HOME", "CROSSFACE_CACHE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", no_account)
    monkeypatch.chdir(tmp_path)
    photo = drawn_manifest.parent / "photo/s003/1.png"
    offline = ["--features", "hog", "--detector", "haar"]
    for command in (
        ["extract", drawn_manifest, "-o", "features.npz", *offline],
        ["train", drawn_manifest, "-o", "model.cfm", *offline],
        ["enroll", "people.db", photo, "--subject", "a", "--model", "model.cfm"],
        ["identify", "people.db", photo, "--view", "photo"],
    ):
        done = cli(*command)
        assert done.status == 0, done.err
    assert {path.name for path in tmp_path.iterdir()} == {"features.npz", "model.cfm", "people.db"}
