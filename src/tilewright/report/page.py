"""A result as one HTML page that needs nothing else."""

import base64
import hashlib
from collections import Counter
from pathlib import Path

import jinja2

from tilewright.kernel.candidate import Candidate
from tilewright.report import charts, columns
from tilewright.report.influence import influences
from tilewright.report.layout import printable
from tilewright.report.roofline import roofline
from tilewright.report.saved import SavedRun
from tilewright.report.summary import summarize
from tilewright.report.units import counted, duration

_TEMPLATES = Path(__file__).parent / "templates"


def as_html(run: SavedRun) -> str:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"printable": printable, "duration": duration, "counted": counted}
    templates.filters["settings"] = lambda config: str(Candidate.of("", config)).strip()
    script = (_TEMPLATES / "page.js").read_text(encoding="utf-8")
    return templates.get_template("page.html.jinja").render(
        run=run,
        columns=columns,
        statuses=Counter(case.status for case in run.cases),
        summaries=summarize(run.cases),
        speeds=charts.speed_chart(run.cases),
        most_bars=charts.MOST_BARS,
        roofline=roofline(run.cases, run.peaks),
        progress=charts.progress_chart(run.searches),
        influences=influences(run.searches),
        failures=[(s, trial) for s in run.searches for trial in s.trials if trial.outcome != "ok"],
        rejections=[(search, rejection) for search in run.searches for rejection in search.rejected],
        by_name={case.name: case for case in run.cases},
        source_of={name: number for number, source in enumerate(run.sources) for name in source.cases},
        style=(_TEMPLATES / "page.css").read_text(encoding="utf-8"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
