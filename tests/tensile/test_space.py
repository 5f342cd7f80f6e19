"""Solution parameters as kernels, and spaces that are counted without being listed."""

import random
from collections import Counter
from itertools import islice, product

import pytest
from tensile_files import config, group, load, problem

from tilewright.formats.tensile import space as spaces
from tilewright.formats.tensile.solution import ASPECTS, DEFAULTS, read_parameter

SIZE = (64, 64, 1, 64)


def loaded_space(tmp_path, keys=None, size=SIZE, **fork):
    loaded = load(tmp_path, config(problem(group(size, **fork), **keys or {})))
    return loaded.spaces[0], loaded.cases[0].tilings


def kernel(tmp_path, keys=None, **values):
    _, tilings = loaded_space(tmp_path, keys, **{key: [value] for key, value in values.items()})
    (settings,) = tilings.every()
    return dict(settings), tilings.spelled(dict(settings))


def test_parameters_are_taken_literally_and_can_be_spelled_again(tmp_path):
    given = {
        **{"ThreadTile": [6, 10], "WorkGroup": [8, 4, 2], "DepthU": 12, "WorkGroupMapping": 5},
        **{"VectorWidth": 1, "GlobalReadVectorWidth": 2, "LdsPadA": 3, "LdsPadB": 1, "GlobalSplitU": 3},
        **{"PrefetchGlobalRead": 1, "PrefetchLocalRead": 0, "EdgeType": "ShiftPtr"},
    }
    settings, spelled = kernel(tmp_path, FractionalLoad=1, **given)
    assert spelled == given
    assert settings == {
        **{"thread_n": 6, "thread_m": 10, "group_n": 8, "group_m": 4, "group_k": 2, "depth": 12, "order": -5},
        **{"vector_width": 1, "read_width": 2, "pad_b": 3, "pad_a": 1, "split_k": 3, "edge": "shift"},
        **{"prefetch_global": True, "double_buffer": True, "prefetch_local": False},
    }


@pytest.mark.parametrize(
    ("data", "tile", "width"), [("s", [8, 8], 4), ("s", [6, 8], 2), ("s", [7, 8], 1), ("h", [8, 8], 8)]
)
def test_automatic_widths_and_pads(tmp_path, data, tile, width):
    keys = {"DataType": data, "TransposeA": True, "TransposeB": True}
    _, spelled = kernel(tmp_path, keys, ThreadTile=tile, FractionalLoad=1)
    names = ("VectorWidth", "GlobalReadVectorWidth", "LdsPadA", "LdsPadB")
    assert [spelled[name] for name in names] == [width, width, width, 0]


@pytest.mark.parametrize(
    ("values", "macro"),
    [
        ({"MatrixInstruction": [16, 16, 4, 1, 1, 4, 3, 2, 2]}, (128, 96)),
        ({"MatrixInstruction": [32, 32, 1, 2, 2, 1, 2, 2, 2]}, (128, 128)),
        ({"MatrixInstruction": [32, 32, 1, 2], "ThreadTile": [1, 32], "WorkGroup": [64, 4, 1]}, (64, 128)),
        ({"MatrixInstruction": [32, 32, 1, 2], "ThreadTile": [2, 32], "WorkGroup": [16, 16, 1]}, (64, 256)),
    ],
)
def test_a_matrix_instruction_gives_its_macro_tile(tmp_path, values, macro):
    settings, _ = kernel(tmp_path, **values)
    assert (settings["thread_n"] * settings["group_n"], settings["thread_m"] * settings["group_m"]) == macro


def test_depths_of_int8_count_elements_and_those_of_4xi8_count_words(tmp_path):
    depths = [kernel(tmp_path, {"DataType": data}, DepthU=32)[0]["depth"] for data in ("i8", "4xi8")]
    assert depths == [8, 32]


def test_uneven_loads_need_fractional_load(tmp_path):
    census, _ = loaded_space(tmp_path, ThreadTile=[[7, 8]], DepthU=[8], FractionalLoad=[0, 1])
    ((reason, count),) = census.rejected.items()
    assert ("FractionalLoad" in reason, count, census.distinct) == (True, 1, 1)


def test_asserted_multiples_choose_the_sizes_of_a_kernel(tmp_path):
    entries = [
        {"DepthU": 16, "AssertFree0ElementMultiple": 4},
        {"DepthU": 32, "AssertFree1ElementMultiple": 4},
        {"DepthU": 64, "AssertSummationElementMultiple": 4},
    ]
    for size, depths in (((6, 8, 1, 8), {32, 64}), ((8, 6, 1, 8), {16, 64}), ((8, 8, 1, 6), {16, 32})):
        _, tilings = loaded_space(tmp_path, size=size, Groups=[entries])
        assert {dict(settings)["depth"] for settings in tilings.every()} == depths


def test_staged_steps_fold_into_one_space(tmp_path):
    steps = group(SIZE, DepthU=[16], WorkGroupMapping=[2]) | {
        "InitialSolutionParameters": [{"GlobalSplitU": [2]}, {"DepthU": [8]}],
        "BenchmarkCommonParameters": [{"DepthU": [64, 128]}],
        "JoinParameters": ["MacroTile"],
        "BenchmarkJoinParameters": [{"WorkGroupMapping": [2, 4]}],
    }
    kernels = map(dict, load(tmp_path, config(problem(steps))).cases[0].tilings.every())
    assert [(each["depth"], each["split_k"], each["order"]) for each in kernels] == [(16, 2, -2), (16, 2, -4)]


CHOICES = {
    "ThreadTile": [[4, 4], [7, 8], [2, 6], [0, 4]],
    "WorkGroup": [[16, 16, 1], [8, 4, 2], [64, 32, 1]],
    "DepthU": [-1, 3, 16],
    "VectorWidth": [-1, 2, 4],
    "LdsPadA": [-1, 0, 1],
    "FractionalLoad": [0, 1],
    "WorkGroupMapping": [0, 1, 8],
    "PrefetchGlobalRead": [False, True, 2],
    "GlobalSplitU": [0, 1, 2],
    "AssertFree0ElementMultiple": [1, 2],
    "StaggerU": [0, 32],
}


@pytest.mark.parametrize("seed", range(12))
def test_counting_by_parts_agrees_with_listing_every_permutation(tmp_path, seed):
    generator = random.Random(seed)
    fork = {key: generator.sample(CHOICES[key], 2) for key in generator.sample(sorted(CHOICES), 7)}
    entries = [{k: generator.choice(CHOICES[k]) for k in generator.sample(sorted(CHOICES), 2)} for _ in "abc"]
    census, tilings = loaded_space(tmp_path, **fork, Groups=[entries])

    kernels, outcomes = set(), Counter()
    for *values, entry in product(*fork.values(), entries):
        written = dict(zip(fork, values, strict=True)) | entry
        given = DEFAULTS | {key: read_parameter(key, value) for key, value in written.items()}
        parts = [aspect.resolve(given, tilings.groups[0].problem) for aspect in ASPECTS]
        is_rejected = any(isinstance(part, str) for part in parts)
        outcomes[is_rejected] += 1
        kernels |= set() if is_rejected else {tuple(sorted(sum(parts, ())))}
    assert (census.permutations, sum(census.rejected.values())) == (outcomes.total(), outcomes[True])
    assert (census.distinct, census.exact) == (len(kernels), True)
    assert sorted(tilings.every()) == sorted(tilings.some(10**4)) == sorted(kernels)
    assert all(map(tilings.has, kernels))


def test_a_sample_estimates_what_is_too_large_to_walk(tmp_path, monkeypatch):
    fork = {
        "ThreadTile": [[m, n] for m in range(1, 9) for n in range(1, 9)],
        **{"DepthU": [4, 8, 16, 24], "VectorWidth": [-1, 1, 2], "LdsPadA": [0, -1], "FractionalLoad": [0, 1]},
    }
    exact, _ = loaded_space(tmp_path, **fork)
    monkeypatch.setattr(spaces, "_WALKED_IN_A_FILE", 0)
    estimate, _ = loaded_space(tmp_path, **fork)
    assert (exact.exact, estimate.exact) == (True, False)
    assert estimate.distinct == pytest.approx(exact.distinct, rel=0.15)
    assert estimate.rejected == pytest.approx(exact.rejected, rel=0.15)


def test_a_vast_space_is_counted_sampled_and_streamed(tmp_path):
    tiles, many = [[m, n] for m in range(1, 11) for n in range(1, 11)], list(range(1, 1001))
    fork = {"ThreadTile": tiles, "DepthU": many, "LdsPadA": many, "WorkGroupMapping": many}
    census, tilings = loaded_space(tmp_path, **fork, GlobalSplitU=many, FractionalLoad=[1])
    assert census.permutations == 10**14 > census.distinct > 10**13
    assert len(set(islice(tilings.every(), 100))) == len(set(tilings.some(100))) == 100
    assert all(map(tilings.has, tilings.some(100)))
