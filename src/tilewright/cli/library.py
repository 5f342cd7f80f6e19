"""`tilewright library list|merge|prune`. Their work is imported only when one runs."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tilewright.cli.options import taking
from tilewright.problem.errors import InputError

if TYPE_CHECKING:
    from tilewright.library.store import Library

library = typer.Typer(
    help="List, merge and prune the stored winners and trials.", no_args_is_help=True, rich_markup_mode=None
)

Backend = Annotated[
    str | None, typer.Option("--backend", metavar="cpu|cuda|webgpu", help="Only this back end's entries.")
]
Text = Annotated[
    str | None,
    typer.Option(
        "-o", "--output", metavar="PATH", help="Write the text form, which merge reads; - is standard output."
    ),
]
Sources = Annotated[
    list[Path], typer.Argument(metavar="FILE...", help="Libraries, or their text form. They are only read.")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would be removed, and remove nothing.")]
AllTrials = Annotated[bool, typer.Option("--all-trials", help="Remove every trial, and keep the winners.")]
AbsentDevices = Annotated[
    bool, typer.Option("--absent-devices", help="Also remove all about devices that this machine lacks.")
]


@library.command("list")
@taking("library json")
def list_winners(
    output: Text = None, backend: Backend = None, *, library: Path | None, json: str | None
) -> None:
    """List the winners, or write them as text that diffs well."""
    from tilewright.backends import backend_named
    from tilewright.cli.output import Output, tell
    from tilewright.library.contents import library_winners
    from tilewright.library.standing import StandingCheck
    from tilewright.library.text import winners_text
    from tilewright.report.destination import Destination
    from tilewright.report.library_listing import list_document, list_lines
    from tilewright.report.units import counted

    if output is not None and json is not None:
        raise InputError("-o writes the text form, and --json a listing; give one of them")
    store, only = _existing(library), _backend_filter(backend)
    winners = [winner for winner in library_winners(store) if only in (None, winner.device.backend)]
    if output is None:
        listing, check = Output(json, keep=[store.path]), StandingCheck(backend_named)
        states = {winner: check.winner(winner) for winner in winners}
        listing.deliver(partial(list_lines, store.path, states), partial(list_document, states))
    elif not winners:
        raise InputError(f"{store.path} holds no {f'{only} ' if only else ''}winner; nothing was written")
    else:
        Destination(output, [store.path], "-o").write(winners_text(winners).rstrip("\n"))
        if output != "-":
            tell("note", f"wrote {counted(len(winners), 'winner')} to {output}")


@library.command()
@taking("library json")
def merge(sources: Sources, *, library: Path | None, json: str | None) -> None:
    """Add the trials and winners of other libraries. Of two winners, the later one stays."""
    from tilewright.cli.output import Output
    from tilewright.formats.text import decoded
    from tilewright.library import merge as merging
    from tilewright.library.contents import file_contents
    from tilewright.library.store import Library
    from tilewright.report.library_listing import merge_document, merge_lines

    store = Library(library)
    output = Output(json, keep=[store.path, *sources])
    merged = merging.merge(store, [file_contents(source, decoded) for source in sources])
    output.deliver(partial(merge_lines, store.path, merged), partial(merge_document, merged))


@library.command()
@taking("library json")
def prune(
    dry_run: DryRun = False,
    all_trials: AllTrials = False,
    absent_devices: AbsentDevices = False,
    backend: Backend = None,
    *,
    library: Path | None,
    json: str | None,
) -> None:
    """Remove stale trials, and winners that can no longer run."""
    from tilewright.backends import backend_named
    from tilewright.cli.output import Output
    from tilewright.library import prune as pruning
    from tilewright.library.standing import StandingCheck
    from tilewright.report.library_listing import prune_document, prune_lines

    store, only = _existing(library), _backend_filter(backend)
    output = Output(json, keep=[store.path])
    check = StandingCheck(backend_named)
    found = pruning.find_prunable(
        store, check, backend=only, all_trials=all_trials, absent_devices=absent_devices
    )
    if not dry_run:
        pruning.prune(store, found)
    done = not dry_run
    output.deliver(partial(prune_lines, store.path, found, done), partial(prune_document, found, done))


def _existing(path: Path | None) -> "Library":
    """The usual library is empty before the first run, but a named one that is missing is a slip."""
    from tilewright.library.store import Library

    if path is not None and not path.expanduser().exists():
        raise InputError(f"there is no kernel library {path}")
    return Library(path)


def _backend_filter(name: str | None) -> str | None:
    from tilewright.backends import backend_named

    return None if name is None or name == "auto" else backend_named(name).name
