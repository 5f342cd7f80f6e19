"""Small Tensile configs."""

import yaml

from tilewright.formats.loading import load_cases
from tilewright.formats.selection import Selection


def group(*sizes, **fork):
    """A size that is not a mapping is an Exact."""
    return {
        "ForkParameters": [{key: values} for key, values in fork.items()],
        "BenchmarkFinalParameters": [
            {"ProblemSizes": [size if isinstance(size, dict) else {"Exact": list(size)} for size in sizes]}
        ],
    }


def problem(*groups, **keys):
    return [{"OperationType": "GEMM", "DataType": "s", "Batched": True, **keys}, *groups]


def config(*problems, **parameters):
    return {"GlobalParameters": parameters, "BenchmarkProblems": list(problems)}


def saved(folder, document, name="config.yaml"):
    text = document if isinstance(document, str) else yaml.safe_dump(document, default_flow_style=None)
    (folder / name).write_text(text, encoding="utf-8")
    return folder / name


def load(folder, document, **selection):
    return load_cases([saved(folder, document)], Selection(**selection))


def sizes_of(loaded):
    return [tuple(case.origin.size[:4]) for case in loaded.cases]
