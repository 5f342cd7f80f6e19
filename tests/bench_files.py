"""Small bench.json documents for the tests of the reader and the commands."""

import json
from dataclasses import replace

from tilewright.formats.loading import load_cases
from tilewright.formats.selection import Selection


def tensor(shape, dtype="float32", **data):
    return {"shape": shape, "dtype": dtype, **data}


def listed(values, dtype="float32"):
    return tensor([len(values), len(values[0])], dtype, data={"kind": "values", "values": values})


def gemm_case(name="first", **keys):
    return {"name": name, "inputs": {"a": tensor([2, 3]), "b": tensor([3, 4])}, **keys}


def suite(*cases, **keys):
    return {"cases": list(cases), **keys}


def saved(folder, contents, name="suite.json"):
    """`contents` is bytes, text, or a document to write as JSON."""
    if not isinstance(contents, (bytes, str)):
        contents = json.dumps(contents, indent=2)
    path = folder / name
    path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    return path


def load(folder, contents, **selection):
    return load_cases([saved(folder, contents)], Selection(**selection))


def without_source(loaded):
    return [replace(case, source="") for case in loaded.cases]
