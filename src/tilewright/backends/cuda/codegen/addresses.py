"""Where each tensor's elements lie, as source."""

from tilewright.backends.cuda.codegen.program import Launch


class Addresses:
    """Address arithmetic for the templates, without the terms that a stride of 0 or 1 makes needless."""

    def __init__(self, launch: Launch) -> None:
        self._arguments = launch.arguments

    def varies(self, name: str, axis: str) -> bool:
        return self._arguments[f"{name}_{axis}_stride"] != 0

    def at(self, name: str, *, keep_shape: bool = False, start: str | None = None, **indices: str) -> str:
        """The address of `name` in the current batch, at the given index along each named axis."""
        terms = [name if start is None else start]
        axis = 0
        while f"{name}_batch{axis}_stride" in self._arguments:
            terms += self._term(name, f"batch{axis}", f"batch{axis}", keep_shape=False)
            axis += 1
        for axis_name, index in indices.items():
            if (jump := f"{name}_{axis_name}_jump") in self._arguments:
                terms.append(f"{index} // run * {jump}")
                index += " % run"
            terms += self._term(name, axis_name, index, keep_shape)
        return " + ".join(terms)

    def _term(self, name: str, axis: str, index: str, keep_shape: bool) -> list[str]:
        stride = f"{name}_{axis}_stride"
        if self._arguments[stride] == 1:
            return [index]
        return [f"{index} * {stride}"] if keep_shape or self.varies(name, axis) else []
