"""Which products gain from our kernels, by the nodes' times inside the whole model."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from statistics import geometric_mean, median

from tilewright.export.onnx.rewriting import AnyProduct, AnySite
from tilewright.export.onnx.sessions import Feeds, Profile, Session, in_turns
from tilewright.report.model_export import Verdict

_MOST_LOST = 0.01  # Of the model's time, by one product at any one shape.
_MOST_EVENTS = 200_000  # In a profile, which is read whole.


def race(
    theirs: Session,
    ours: Session,
    samples: Sequence[Feeds],
    sites: Iterable[AnySite],
    replacements: Mapping[str, Sequence[str]],
    nodes: int,
) -> dict[AnyProduct, Verdict]:
    most_rounds = min(25, _MOST_EVENTS // (nodes * len(samples)))
    rounds = [len(in_turns([theirs, ours], feeds, most_rounds)[0]) for feeds in samples]
    by_shape = [
        [list(islice(runs, count))[1:] for count in rounds]
        for runs in map(iter, (theirs.profiles(), ours.profiles()))
    ]
    groups = defaultdict[AnyProduct, list[AnySite]](list)
    for site in sites:
        groups[site.product].append(site)
    verdicts = {}
    for product, own in groups.items():
        old = [node.name or "" for site in own for node in site.nodes]
        new = [name for site in own for name in replacements[site.name]]
        speedups, losses = [], []
        for before, after in zip(*by_shape, strict=True):
            before_us, after_us = _typical_us(before, old), _typical_us(after, new)
            if before_us and after_us:
                speedups.append(before_us / after_us)
                losses.append((after_us - before_us) / _typical_us(before, list(before[0].times_us)))
        mean, worst = (geometric_mean(speedups), min(speedups)) if speedups else (1.0, 1.0)
        verdicts[product] = Verdict(
            str(product), len(own), mean, worst, mean > 1 and max(losses) <= _MOST_LOST
        )
    return verdicts


def _typical_us(runs: Sequence[Profile], names: Iterable[str]) -> float:
    """A pause of the whole process falls into one node of a run, so each node has its own median."""
    return sum(median(run.times_us[name] for run in runs) for name in names)
