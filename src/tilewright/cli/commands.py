"""The commands that read problems and run them. Their work is imported only when one runs."""

from typing import Any, Literal

from tilewright.cli.exits import exit_after
from tilewright.cli.options import DEVICE, SELECTION, Command, taking


@taking("backend threads json")
def devices(**options: Any) -> None:
    """List the devices that kernels can run on."""
    from tilewright.cli import actions

    actions.list_devices(**options)


@taking(f"{SELECTION} json")
def show(**options: Any) -> None:
    """List the problems, search space and ignored keys of an input. Nothing runs."""
    from tilewright.cli import actions

    actions.show(**options)


def run_command(mode: Literal["check", "tune", "bench"]) -> Command:
    @taking(f"{SELECTION} {DEVICE} trials space exhaustive strategy ray time_limit library json")
    def command(**options: Any) -> None:
        from tilewright.cli import actions

        exit_after(actions.run(mode, **options))

    return command
