"""A result as Markdown, for a pull request or a chat."""

import html
import re
from collections.abc import Iterable, Sequence

from tilewright.report import columns
from tilewright.report.layout import printable
from tilewright.report.saved import SavedRun
from tilewright.report.summary import summarize

# An underscore inside a word starts nothing. The last alternatives would start a link or a list.
_MARKUP = re.compile(
    r"[\\`*\[\]|~#$!]|@(?! )|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+=]|(?<=\d)[.)](?= )"
)


def as_markdown(run: SavedRun) -> str:
    facts = [f"{name}: {fact}" for name, fact in columns.machine(run.device).items()]
    summaries = list(map(columns.summary_cells, summarize(run.cases)))
    rows = [[cell.text for cell in columns.cells(case)] for case in run.cases]
    reasons = [f"{case.name} is {case.status}: {case.reason}" for case in run.cases if case.reason]
    sections = [
        [f"# Tilewright on {_escaped(run.device.name)}"],
        _list(facts),
        ["## Against the peer"] * bool(summaries),
        _table(columns.SUMMARY_HEADINGS, summaries, range(1, 4)) if summaries else [],
        list(map(_escaped, columns.workload_sentences(run.cases))),
        ["## Cases"],
        _table(columns.HEADINGS + columns.FIGURE_HEADINGS, rows, range(len(columns.HEADINGS), 99)),
        [columns.LEGEND],
        _list([*reasons, *columns.caveats(run.cases), *run.notices]),
    ]
    return "\n\n".join("\n".join(section) for section in sections if section)


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]], figures: range) -> list[str]:
    rule = ["--:" if index in figures else "---" for index in range(len(headings))]
    return [f"| {' | '.join(row)} |" for row in (headings, rule, *(map(_escaped, row) for row in rows))]


def _list(items: Iterable[str]) -> list[str]:
    return [f"- {_escaped(item)}" for item in items]


def _escaped(text: str) -> str:
    return html.escape(_MARKUP.sub(r"\\\g<0>", printable(text)), quote=False)
