"""The manual's samples run, and it describes the names and options that the program has."""

import os
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import click
import pytest
from PIL import Image

from crossface.cli import app
from crossface.datasets import make_faces

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```(python|bash)\n(.*?)^```", re.MULTILINE | re.DOTALL)
OPTION = re.compile(r"(?<![\w-])--?[a-z][\w-]*")
MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
PAGES = [page for page in MANUAL[1:] if BLOCK.search(page.read_text())]


def options_by_command(command=app, name="crossface"):
    if not isinstance(command, click.Group):
        options = [each for each in command.params if isinstance(each, click.Option)]
        return {name: {flag for each in options for flag in each.opts + each.secondary_opts}}
    found = {}
    for word, subcommand in command.commands.items():
        found |= options_by_command(subcommand, f"{name} {word}")
    return found


def options_in(pattern, text):
    return set(OPTION.findall(" ".join(re.findall(pattern, text, re.MULTILINE))))


@pytest.mark.slow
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


@pytest.mark.usefixtures("real_data")
def test_the_readmes_python_sample_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for view, folder, names in (
        ("photo", "photos", ["a.jpg", "b.jpg"]),
        ("sketch", "sketches", ["sketch.png"]),
    ):
        Path(folder).mkdir()
        paths = [*names, *(f"{folder}/{number}.png" for number in range(14))]
        for path, sample in zip(paths, make_faces(len(paths), view).samples, strict=True):
            Image.fromarray(sample.image).save(path)
    (code,) = [code for kind, code in BLOCK.findall(MANUAL[0].read_text()) if kind == "python"]
    exec(code, {})
    assert re.fullmatch(r"False\n(True|False)\n", capsys.readouterr().out)


@pytest.mark.parametrize("layer", ["", ".datasets", ".experiments", ".gallery", ".matcher"])
def test_every_public_name_is_in_the_reference(layer):
    reference = (ROOT / "docs" / "api.md").read_text()
    for name in import_module(f"crossface{layer}").__all__:
        assert re.search(rf"\b{name}\b", reference), name


def test_each_commands_section_lists_exactly_its_options():
    first_cells = r"^\| ([^|]*)"
    page = (ROOT / "docs" / "commands.md").read_text()
    documented, shared = {}, set()
    for section in page.split("\n## "):
        if heading := re.match(r"`(crossface(?: [a-z]+)+)", section):
            named = options_in(r"^Shared: ([^.]*)", section)
            documented[heading[1]] = options_in(first_cells, section) | named
            shared |= named
    assert documented == options_by_command()
    assert shared == options_in(first_cells, page.split("\n## Shared options")[1])


@pytest.mark.parametrize("page", [*MANUAL, ROOT / "CHANGELOG.md"], ids=lambda page: page.stem)
def test_a_page_uses_only_options_that_exist(page):
    commands = options_by_command()
    parts = page.read_text().replace("\\\n", " ").split("```")
    samples = [line for block in parts[1::2] for line in block.splitlines()]
    samples += [span for prose in parts[::2] for span in prose.split("`")[1::2]]
    for sample in samples:
        call = "crossface " + " ".join(sample.split()).removeprefix("$ ").removeprefix("crossface ")
        named = [flags for name, flags in commands.items() if f"{call} ".startswith(f"{name} ")]
        # An option that is mentioned alone may be any command's.
        if named or sample.startswith("--"):
            known = {"-h", "--help"}.union(*(named or commands.values()))
            assert set(OPTION.findall(sample)) <= known, sample
