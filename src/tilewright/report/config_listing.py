"""What `show` prints of a Tensile config's space and keys."""

from collections.abc import Sequence

from tilewright.formats.loaded import Census, Key, Loaded
from tilewright.report.layout import Row, paragraph, table


def config_lines(loaded: Loaded, width: int | None) -> list[str]:
    if not loaded.spaces:
        return []
    return ["", *_space_lines(loaded.spaces, width), "", *_key_lines(loaded.keys, width)]


def _space_lines(spaces: Sequence[Census], width: int | None) -> list[str]:
    def row(space: Census) -> Row:
        counts = (space.duplicates, sum(space.rejected.values()), space.distinct)
        return Row(
            space.label, f"{space.permutations:,}", *(f"{'~' * (not space.exact)}{n:,}" for n in counts)
        )

    total = Census.total(spaces)
    rows = [*map(row, spaces), *[row(total)] * (len(spaces) > 1)]
    lines = table(["space", ">permutations", ">duplicates", ">rejected", ">kernels left"], rows, width)
    remarks = [f"{count:,} rejected: {reason}" for reason, count in total.rejected.items()]
    remarks += ["~ marks an estimate from a sample."] * (not total.exact)
    return lines + [line for remark in remarks for line in paragraph(remark, width, "  ")]


def _key_lines(keys: Sequence[Key], width: int | None) -> list[str]:
    def spelled(key: Key) -> str:
        if key.kind != "unknown":
            return key.name
        return f"{key.name} (in {key.section}" + (f"; did you mean {key.nearest}?)" if key.nearest else ")")

    lines = []
    for kind, title in (
        ("honoured", "Honoured keys"),
        ("no_counterpart", "Keys without a counterpart here"),
        ("unknown", "Unknown keys"),
    ):
        if names := dict.fromkeys(spelled(key) for key in keys if key.kind == kind):
            lines += paragraph(f"{title}: {', '.join(names)}", width)
    return lines
