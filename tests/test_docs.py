"""The manual's samples run, and it leaves out no public name."""

import os
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```(python|bash)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [page for page in sorted((ROOT / "docs").rglob("*.md")) if BLOCK.search(page.read_text())]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_pages_samples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("CROSSFACE_MODELS", str(tmp_path / "no-models"))
    monkeypatch.setenv("MPLBACKEND", "agg")
    script = ["import subprocess"]
    for language, code in BLOCK.findall(page.read_text()):
        shell = f"subprocess.run(['bash', '-ec', {code!r}], check=True)"
        script.append(code if language == "python" else shell)
    command = [sys.executable, "-c", "\n".join(script)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("layer", ["", ".datasets", ".experiments", ".gallery", ".matcher"])
def test_every_public_name_is_in_the_reference(layer):
    reference = (ROOT / "docs" / "api.md").read_text()
    for name in import_module(f"crossface{layer}").__all__:
        assert re.search(rf"\b{name}\b", reference), name


def test_every_command_and_option_is_in_the_manual(cli):
    manual = "".join(page.read_text() for page in (ROOT / "docs").rglob("*.md"))
    commands = re.findall(r"^  (\w+)  ", cli("--help").out.split("Commands:")[1], re.MULTILINE)
    assert len(commands) > 10
    for command in commands:
        assert f"crossface {command}" in (ROOT / "docs" / "commands.md").read_text()
        for option in re.findall(r"^  (?:-\w, )?(--[\w-]+)", cli(command, "-h").out, re.MULTILINE):
            assert option in manual, f"{command} {option}"
