"""Reading SHARK configs, and giving their entries to a model's operators."""

import json

import pytest

from tilewright.formats.loading import load_cases
from tilewright.formats.selection import Selection
from tilewright.formats.shark import read_shark
from tilewright.plan.configs import assign, read_config
from tilewright.plan.model import is_batched
from tilewright.plan.sources import open_model
from tilewright.problem.asked import AskedTiling
from tilewright.problem.errors import InputError

PLAIN = {"work_group_tile_sizes": [32, 64, 16], "work_group_sizes": [64, 2, 1], "pipeline": "GPU_TENSORCORE"}
BATCHED = PLAIN | {"work_group_tile_sizes": [1, 16, 16, 16]}
TILING = AskedTiling(32, 64, 16, threads=128, tensor_cores=True)


def keyed(m, n, k, entry=PLAIN, **more):
    return json.dumps({"options": [entry], "identifier": "matmul", "m": m, "n": n, "k": k, **more})


def positional(*entries):
    return read_shark(json.dumps({"options": entries}), "c.json")


@pytest.fixture
def operators(attention_file):
    return open_model(attention_file, {"batch": 2, "sequence": 5}).operators


@pytest.mark.parametrize(
    ("entry", "tiling", "batched"),
    [
        (PLAIN, TILING, False),
        (BATCHED | {"pipeline": "gpu", "pipeline_depth": 4}, AskedTiling(16, 16, 16, 128, 4, 1, False), True),
        (BATCHED | {"split_k": 8}, AskedTiling(16, 16, 16, 128, None, 8, True), None),
        ({"work_group_tile_sizes": [32, 8]}, AskedTiling(32, 8), False),
        (
            {"work_group_tile_sizes": [32, 8, 0], "pipeline": "CPU"},
            AskedTiling(32, 8, tensor_cores=False),
            False,
        ),
        (
            {"work_group_tile_sizes": [1, 32, 64], "reduction_tile_sizes": [0, 0, 0, 4]},
            AskedTiling(32, 64, 4),
            True,
        ),
        (None, None, None),
    ],
)
def test_an_entry_becomes_a_tiling(entry, tiling, batched):
    (read,) = positional(entry).entries
    assert (read.tiling, read.batched) == (tiling, batched)


@pytest.mark.parametrize(
    ("entry", "complaint"),
    [
        (PLAIN | {"work_group_tile_sizes": [32]}, "work_group_tile_sizes: expected .M,N,K."),
        (PLAIN | {"work_group_tile_sizes": [32, -1, 4]}, "work_group_tile_sizes: expected a size"),
        (PLAIN | {"work_group_sizes": [0, 1, 1]}, "work_group_sizes: expected"),
        (PLAIN | {"pipeline": "GPU_TENSORCOR"}, "pipeline: .*did you mean 'GPU_TENSORCORE'"),
        (PLAIN | {"split_k": 1.5}, "split_k: expected a whole number"),
        ({"workgroup_tile_sizes": [8, 8, 8]}, "work_group_tile_sizes: missing; is 'workgroup_tile_sizes'"),
        (7, "expected an object"),
    ],
)
def test_a_malformed_entry_is_named(entry, complaint):
    with pytest.raises(InputError, match=f"entry 1: {complaint}"):
        positional(PLAIN, entry)


def test_no_key_passes_in_silence():
    assert positional(PLAIN | {"splitk": 2, "l1_tile_sizes": [1]}).notices == (
        "c.json: these keys have no counterpart here: l1_tile_sizes",
        "c.json: ignored the key 'splitk'; did you mean 'split_k'?",
    )


RECORDS = [keyed(8, 16, 32), keyed(4, 5, 6, None, identifier="bmm", b=3), keyed(1, 1, 1, identifier="conv")]


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(RECORDS),
        "\ufeff" + "\r\n\r\n".join(RECORDS) + "\r\n",
        "tuned.json\n\n```json\n" + "\n// a {note}\n".join(RECORDS) + "\n```\n",
        "[" + ",\n".join(RECORDS) + ",]",
        "\n".join(json.dumps(json.loads(record), indent=2) for record in RECORDS),
    ],
)
def test_a_keyed_config_is_an_input_however_it_was_saved(tmp_path, text):
    (tmp_path / "keyed").write_text(text, encoding="utf-8", newline="")
    loaded = load_cases([tmp_path / "keyed"], Selection(dtypes=("f16",)))
    assert [(case.sizes, case.asked) for case in loaded.cases] == [
        ("8×16×32", TILING),
        ("3×4×5×6", None),
    ]
    assert {case.signature.a.dtype.name for case in loaded.cases} == {"float16"}
    assert any("convolutions: 2" in notice for notice in loaded.notices)


def test_a_fault_in_json_lines_has_the_files_line_number():
    with pytest.raises(InputError, match="line 3"):
        read_shark("\n".join([*RECORDS[:2], RECORDS[0].replace('"m":', '"m"'), RECORDS[0]]), "c")


def test_a_positional_config_alone_shows_the_command(tmp_path):
    (path := tmp_path / "c.json").write_text(json.dumps({"options": [PLAIN]}))
    with pytest.raises(InputError, match=f"tilewright plan MODEL --shape .* --config {path}"):
        load_cases([path], Selection())


def test_positions_count_matmuls_and_pass_over_trilu(operators):
    assignments, notices = assign(positional(PLAIN, PLAIN, BATCHED, PLAIN, BATCHED, PLAIN), operators, "c")
    names = {operators[place].name: assignment.entry for place, assignment in assignments.items()}
    assert (names, notices) == ({"q": 0, "k": 1, "scores": 2, "v": 3, "mixed": 4, "y": 5}, [])


@pytest.mark.parametrize(
    ("entries", "complaint"),
    [
        (
            [PLAIN] * 5,
            r"too few entries, 5 for the model's 6 matmuls: entry 5 is missing, for y \(10×16×16\)",
        ),
        ([PLAIN] * 7, r"too many entries, 7 for the model's 6 matmuls: entry 6 has no operator, after y"),
        ([PLAIN] * 3 + [BATCHED] * 2 + [PLAIN], r"entry 3 is batched, but v \(2×5×16×16\) is a plain matmul"),
    ],
)
def test_entries_out_of_step_are_reported_by_entry_and_operator(operators, entries, complaint):
    with pytest.raises(InputError, match=complaint):
        assign(positional(*entries), operators, "c")


def test_keyed_entries_find_their_operators_by_size(operators):
    text = "\n".join([keyed(10, 16, 16), keyed(5, 5, 16, identifier="bmm", b=2), keyed(9, 9, 9)])
    assignments, notices = assign(read_shark(text, "c"), operators, "c")
    names = {operators[place].name: assignment.entry for place, assignment in assignments.items()}
    assert names == {"q": 0, "k": 0, "v": 0, "y": 0, "scores": 1}
    assert notices == ["c: no operator takes entry 2 (9×9×9)", "c: no entry for mixed (2×5×16×5)"]


@pytest.mark.parametrize("name", ["clean/minilm.shark.json", "as-received/minilm.shark.txt"])
def test_the_reference_config_lands_on_minilms_operators(shared, minilm, name):
    config = read_config(str(shared / "inputs" / name))
    assignments, _ = assign(config, minilm.operators, name)
    assert [assignments[place].entry for place in range(97)] == list(range(97))
    for entry, case in zip(config.entries, minilm.operators, strict=True):
        assert bool(entry.batched) == is_batched(case)
        assert (entry.tiling.split == 8) == (case.sizes == "128×384×1536")
    assert assignments[96].asked == AskedTiling(1, 32, 128, threads=32, tensor_cores=False)


def test_every_public_config_is_read(shared, minilm):
    folder = shared / "inputs/public/shark"
    configs = {path.stem: read_config(str(path)) for path in folder.glob("*.json")}
    assert len(configs["unet2base_fp16_configs"].entries) == 79
    assert configs["mmperf_best_config_12x128x128x32"].entries[0].sizes == (12, 128, 128, 32)
    assert not [notice for config in configs.values() for notice in config.notices if "ignored" in notice]
    with pytest.raises(InputError, match="too few entries, 73 for the model's 97"):
        assign(configs["minilm_73_entries_model_config"], minilm.operators, "c")
