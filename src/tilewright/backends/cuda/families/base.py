"""What every cuda family shares: its kernel is a program of launches."""

import textwrap

from tilewright.backends.cuda.codegen.rendering import render
from tilewright.kernel.candidate import settings_of
from tilewright.kernel.device import Device
from tilewright.kernel.family import ConfigT, Family, ProblemT, Tile


class CudaFamily(Family[ProblemT, ConfigT]):
    def source(self, problem: ProblemT, config: ConfigT, device: Device) -> str:
        settings = ", ".join(f"{name}={value}" for name, value in settings_of(config).items())
        heading = textwrap.fill(f"{self.name}: {settings}", 100, initial_indent="# ", subsequent_indent="# ")
        launches = self.program(problem, config, device).launches
        return "\n\n".join([heading, *(render(launch).source for launch in launches)])

    def tile(self, problem: ProblemT, config: ConfigT) -> Tile | None:
        named = vars(config)  # The tiled families all name these alike.
        if not named.keys() >= {"rows", "columns"}:
            return None
        return Tile.swapped_if(
            named.get("swap", False), named["rows"], named["columns"], named.get("split", 1)
        )
