"""Joins generated Python modules into one. Each keeps its own functions and constants, under new names."""

import ast
from collections.abc import Mapping


def merged_modules(numbers: Mapping[str, int]) -> tuple[list[str], list[str]]:
    """The imports of all the sources, and the rest of each, with `_number` after its top-level names."""
    imports: set[str] = set()
    bodies = []
    for source, number in numbers.items():
        tree, lines = ast.parse(source), source.encode().split(b"\n")
        for line, end in sorted(_name_ends(tree), reverse=True):
            lines[line - 1] = lines[line - 1][:end] + f"_{number}".encode() + lines[line - 1][end:]
        for node in reversed(tree.body):
            if isinstance(node, ast.Import | ast.ImportFrom):
                imports.add(ast.unparse(node))
                del lines[node.lineno - 1 : node.end_lineno]
        bodies.append(b"\n".join(lines).decode().replace("\n\n\n", "\n\n", 1).strip())
    return sorted(imports, key=lambda line: (line.startswith("from"), line)), bodies


def _name_ends(tree: ast.Module) -> set[tuple[int, int]]:
    """Where each use of a top-level name ends: its line, and its column in bytes."""
    functions = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
    constants = {ast.unparse(t) for node in tree.body if isinstance(node, ast.Assign) for t in node.targets}
    ends = {(node.lineno, len(f"def {name}")) for name, node in functions.items()}
    for statement in tree.body:
        # A parameter hides a top-level name, and keeps its own, since callers name it.
        parameters = {node.arg for node in ast.walk(statement) if isinstance(node, ast.arg)}
        names = (constants | functions.keys()) - parameters
        uses = (node for node in ast.walk(statement) if isinstance(node, ast.Name) and node.id in names)
        ends |= {(node.lineno, node.col_offset + len(node.id)) for node in uses}
    return ends
