"""The documents' examples and links work."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from bench_files import load
from typer.main import get_command

from tilewright.backends import find_device
from tilewright.cli.app import app
from tilewright.problem.errors import UnsupportedError

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TEXTS = {page.name: page.read_text(encoding="utf-8") for page in PAGES}
# It stands for one that calls cuBLASLt.
LOGGING_PROGRAM = """
import os
layouts = " ".join(f"{name}desc=[type=R_32F rows=16 cols=16 ld=16]" for name in "ABCD")
with open(os.environ["CUBLASLT_LOG_FILE"], "w") as log:
    print(f"[cublasLt][1][Trace][cublasLtMatmul] {layouts} computeDesc=[transa=OP_T] beta=0", file=log)
"""


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", TEXTS[page], re.DOTALL)


def run_in(folder, script):
    """As in a shell whose virtual environment is this one. A small budget keeps each search short."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    script = re.sub(r"tilewright tune (?!.*--exhaustive)", "tilewright tune --trials 1 ", script)
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    run = subprocess.run(
        ["bash", "-ec", script], cwd=folder, env=environment | {"PATH": path}, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr


def test_the_readmes_examples_run(tmp_path):
    # The first two install: `.ci/check-wheel` runs the one, and `.ci/run` the tests of the other.
    _, tests, *examples = blocks("README.md", "sh")
    assert f" {tests.split('&& ')[-1]}" in (ROOT / ".ci/run").read_text()
    (tmp_path / "program.py").write_text(LOGGING_PROGRAM)
    run_in(tmp_path, "".join(examples))
    assert {"program-kernels", "report.html", "kernels"} <= {path.name for path in tmp_path.iterdir()}
    names = {}
    exec(blocks("README.md", "python")[0], names)
    assert (names["y"] == 256).all()


@pytest.mark.parametrize(
    ("page", "made"),
    [
        ("export.md", "kernels/example"),
        ("library.md", "other.sqlite"),
        ("tensile.md", "results/3_LibraryLogic"),
    ],
)
@pytest.mark.slow
def test_a_pages_first_commands_run(tmp_path, page, made):
    script = blocks(page, "sh")[0]
    if "webgpu" in script:
        try:
            find_device("webgpu")
        except UnsupportedError as error:
            pytest.skip(str(error))
    (tmp_path / "sgemm.yaml").write_text(blocks("tensile.md", "yaml")[0])
    run_in(tmp_path, script)
    assert (tmp_path / made).exists()


def test_the_example_of_quantised_weights_runs():
    names = {}
    exec(blocks("quantised.md", "python")[0], names)
    exact = names["x"] @ names["weights"].T
    assert ((names["y"] - exact) ** 2).sum() < 0.02 * (exact**2).sum()


def test_the_formats_example_loads(tmp_path):
    loaded = load(tmp_path, blocks("bench-json.md", "json")[0])
    assert loaded.notices == ()
    assert loaded.cases[0].metrics[0].amount == loaded.cases[0].problem.flops


def test_the_tables_example_loads(tmp_path):
    (case,) = load(tmp_path, blocks("shape-lists.md", "csv")[0]).cases
    assert (case.name, case.sizes, case.calls, case.signature.trans_b) == ("up", "32×4096×1024", 24, True)


def commands(group):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from (((name, *words), inner) for words, inner in commands(command))
        else:
            yield (name,), command


def test_example_commands_parse():
    known = dict(commands(get_command(app)))
    script = "".join(block for page in TEXTS for block in blocks(page, "sh"))
    lines = [shlex.split(line, comments=True) for line in re.findall(r"(?m)(?:^|&& )tilewright (.*)", script)]
    assert lines
    for words in lines:
        (name,) = (name for name in known if tuple(words[: len(name)]) == name)
        known[name].make_context(name[-1], words[len(name) :])


def test_every_option_is_documented():
    text = "".join(TEXTS.values())
    options = [option.opts for _, command in commands(get_command(app)) for option in command.params]
    flags = [names for names in options if names[0].startswith("-")]
    assert [names for names in flags if not any(re.search(f"`{name}[ `]", text) for name in names)] == []


def test_links_lead_to_a_page_and_a_heading():
    def anchors(page):
        headings = re.findall(r"(?m)^#+ (.*)", TEXTS.get(page.name, ""))
        return {"", *(re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings)}

    links = [
        (page.parent / target if target else page, anchor)
        for page in PAGES
        for target, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", TEXTS[page.name])
    ]
    assert links
    assert [
        (page, anchor) for page, anchor in links if not page.exists() or anchor not in anchors(page)
    ] == []
    assert {page.resolve() for page, _ in links} >= set(PAGES[1:])
