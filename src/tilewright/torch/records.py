"""What each compiled graph holds and has met, for `explain` and `tune`. A record goes with its graph."""

import logging
import re
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch.fx import Graph, Node

from tilewright.plan.fx.nodes import operation
from tilewright.plan.fx.sites import Site
from tilewright.report.layout import Row, table
from tilewright.torch.contests import Contest, Form, term_of
from tilewright.torch.eligibility import why_no_site
from tilewright.torch.race import RIVAL

_log = logging.getLogger(__name__)
_MOST_SIZES = 1 << 14

RECORDS: "WeakValueDictionary[int, GraphRecord]" = WeakValueDictionary()
_numbers = count(1)


class GraphRecord:
    """It holds no node, and so no tensor."""

    def __init__(self, graph: Graph) -> None:
        self._products = {
            node.name: (_label(node), "", "", RIVAL, reason)
            for node in graph.nodes
            if (reason := why_no_site(node))
        }
        self._contests: list[Contest] = []
        examples = enumerate(node.meta.get("example_value") for node in graph.find_nodes(op="placeholder"))
        # Dynamo passes each size that changes as an input of its own.
        self._places = {term_of(x): place for place, x in examples if isinstance(x, torch.SymInt)}
        self._watched: dict[Any, int] = {}
        self._met: set[tuple[int, ...]] = set()

    def leave_all(self, reason: str) -> None:
        self._products = {name: (*cells[:-1], reason) for name, cells in self._products.items()}

    def decide(self, sites: Sequence[Site], form: Form | None, reason: str) -> None:
        runner = f"ours, {form.name}" if form else RIVAL
        for site in sites:
            dtype = site.case.signature.a.dtype.name
            self._products[site.node.name] = _label(site.node), site.case.sizes, dtype, runner, reason

    def enter(self, contest: Contest, products: int) -> None:
        self._contests += [contest] * products
        symbols: set[Any] = getattr(contest.rows, "free_symbols", set()) & self._places.keys()
        self._watched |= {symbol: self._places[symbol] for symbol in symbols}

    def note_sizes(self, inputs: Sequence[Any]) -> None:
        if self._watched and len(self._met) < _MOST_SIZES:
            self._met.add(tuple([inputs[place] for place in self._watched.values()]))

    def rows_met(self) -> Iterator[tuple[Contest, list[int]]]:
        """There are none where they do not change, or cannot be told from the graph's inputs."""
        met = [dict(zip(self._watched, sizes, strict=True)) for sizes in list(self._met)]
        known = {
            term: sorted({int(term.xreplace(sizes)) for sizes in met})
            for term in {contest.rows for contest in self._contests}
            if term is not None and term.free_symbols <= self._watched.keys()
        }
        return ((contest, known.get(contest.rows, [])) for contest in self._contests)

    def summary(self) -> str:
        ours = sum(cells[3] != RIVAL for cells in self._products.values())
        met = [rows for _, own in self.rows_met() for rows in own[:1] + own[-1:]]
        sizes = f"; it has met {min(met)} to {max(met)} rows" if met else ""
        return f"{ours} of {len(self._products)} products run on our kernels{sizes}"

    def lines(self) -> list[str]:
        rows = [Row(*cells) for cells in self._products.values()]
        return table(("product", "traced at", "type", "runs on", "why"), rows, None) if rows else []


def remember(record: GraphRecord) -> None:
    RECORDS[next(_numbers)] = record
    _log.debug("%s", record.summary())


def explanation() -> str:
    parts = [
        "\n".join([f"Graph {number}: {record.summary()}", *record.lines()])
        for number, record in enumerate(list(RECORDS.values()), 1)
    ]
    return "\n\n".join(parts) or "No graph has been compiled by the back end; call the compiled model first."


def _label(node: Node) -> str:
    """The path of the module that computes it, where there is one."""
    paths = [str(path) for path, _ in node.meta.get("nn_module_stack", {}).values()]
    spelled = re.sub(r"\._modules\['(.*?)'\]", r".\1", paths[-1]) if paths else ""
    path = ".".join(re.findall(r"\.(\w+)", spelled))
    return f"{path}: {operation(node)}" if path else node.name
