"""The documents' examples and links work."""

import re
import shlex
from pathlib import Path

import pytest
from bench_files import load
from typer.main import get_command

from tilewright.cli.app import app

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


def test_the_readmes_python_runs():
    names = {}
    exec(blocks("README.md", "python")[0], names)
    assert (names["y"] == 256).all()


def test_the_formats_example_loads(tmp_path):
    loaded = load(tmp_path, blocks("docs/bench-json.md", "json")[0])
    assert loaded.notices == ()
    assert loaded.cases[0].metrics[0].amount == loaded.cases[0].problem.flops


@pytest.mark.parametrize("page", ["README.md", "docs/commands.md"])
def test_example_commands_parse(page):
    lines = re.findall(r"(?:^|&& )tilewright (.*)", "".join(blocks(page, "sh")), re.MULTILINE)
    assert lines
    for line in lines:
        name, *arguments = shlex.split(line, comments=True)
        get_command(app).commands[name].make_context(name, arguments)


def test_every_option_is_documented():
    page = (ROOT / "docs/commands.md").read_text(encoding="utf-8")
    commands = get_command(app).commands.values()
    flags = {flag for command in commands for option in command.params for flag in option.opts}
    assert {flag for flag in flags if flag.startswith("--") and f"| `{flag}" not in page} == set()


def test_links_between_pages_lead_somewhere():
    links = [
        page.parent / target
        for page in PAGES
        for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text(encoding="utf-8"))
    ]
    assert links
    assert [link for link in links if not link.exists()] == []
