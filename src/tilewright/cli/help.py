"""Help that names each argument as its placeholder is written, whichever typer is installed."""

from typing import Any

from typer.core import TyperArgument, TyperCommand


class PlainCommand(TyperCommand):
    """Newer typers put brackets round a placeholder that has its own, and add its Python type."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *(name for name, _ in self._arguments())]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        options = [x.get_help_record(ctx) for x in self.get_params(ctx) if not isinstance(x, TyperArgument)]
        for title, rows in (("Arguments", self._arguments()), ("Options", list(filter(None, options)))):
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)

    def _arguments(self) -> list[tuple[str, str]]:
        return [(x.metavar or "", x.help or "") for x in self.params if isinstance(x, TyperArgument)]
