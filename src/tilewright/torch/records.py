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
from tilewright.plan.fx.site import Site
from tilewright.torch.attention import IN_PARTS, Attention
from tilewright.torch.contests import Contest, Variant, term_of
from tilewright.torch.eligibility import why_no_site
from tilewright.torch.racetrack import RIVAL

_log = logging.getLogger(__name__)
_MOST_SIZES = 1 << 14

RECORDS: "WeakValueDictionary[int, GraphRecord]" = WeakValueDictionary()
_numbers = count(1)


class GraphRecord:
    """It holds no node, and so no tensor."""

    def __init__(self, graph: Graph) -> None:
        self._products: dict[tuple[str, str], tuple[str, ...]] = {}
        self.begin_part("", graph)
        self._contests: list[Contest] = []
        examples = enumerate(node.meta.get("example_value") for node in graph.find_nodes(op="placeholder"))
        # Dynamo passes each size that changes as an input of its own.
        self._places = {term_of(x): place for place, x in examples if isinstance(x, torch.SymInt)}
        self._watched: dict[Any, int] = {}
        self._met: set[tuple[int, ...]] = set()

    def begin_part(self, part: str, graph: Graph) -> None:
        """What the whole graph left to PyTorch comes again below autograd, in its two parts."""
        self._part = part
        self._products = {key: cells for key, cells in self._products.items() if key[0] or cells[3] != RIVAL}
        for node in graph.nodes:
            if reason := why_no_site(node):
                self._note(node, "", "", RIVAL, reason)

    def _note(self, node: Node, *cells: str) -> None:
        self._products[self._part, node.name] = f"{self._part} {_label(node)}".lstrip(), *cells

    def leave_all(self, reason: str) -> None:
        self._products = {name: (*cells[:-1], reason) for name, cells in self._products.items()}

    def decide(self, sites: Sequence[Site], variant: Variant | None, reason: str) -> None:
        for site in sites:
            dtype = site.case.signature.a.dtype.name
            self._note(site.node, site.case.sizes, dtype, runner_of(variant), reason)

    def decide_attention(self, node: Node, attention: Attention, is_ours: bool, reason: str) -> None:
        sizes = "×".join(map(str, attention.scores.shape))
        self._note(
            node, sizes, attention.scores.dtype.name, f"ours, {IN_PARTS}" if is_ours else RIVAL, reason
        )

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

    def products(self) -> list[tuple[str, ...]]:
        """Of each: its name, sizes and type, who runs it, and why."""
        return list(self._products.values())


def remember(record: GraphRecord) -> None:
    RECORDS[next(_numbers)] = record
    _log.debug("%s", record.summary())


def runner_of(winner: Variant | None) -> str:
    return f"ours, {winner.name}" if winner else RIVAL


def _label(node: Node) -> str:
    """The path of the module that computes it, where there is one."""
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
    paths = [str(path) for path, _ in stack.values()]
    spelled = re.sub(r"\._modules\['(.*?)'\]", r".\1", paths[-1]) if paths else ""
    path = ".".join(re.findall(r"\.(\w+)", spelled))
    return f"{path}: {operation(node)}" if path else node.name
