import contextlib

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from tilewright.formats.lenient_yaml import MAX_YAML_CHARACTERS, parse_yaml
from tilewright.problem.errors import InputError

_DATA = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text("abc1 :#", max_size=4), inner),
    max_leaves=12,
)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(_DATA, st.booleans())
def test_reads_back_what_pyyaml_writes(data, flow):
    assert parse_yaml(yaml.safe_dump(data, default_flow_style=flow)) == (data, [])


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from([*"[]{}:,-?a1 \n\t\"'|", "&x ", "*x ", "<<: ", "!!int ", "---\n", "0x_"])))
def test_any_text_is_read_or_refused(pieces):
    with contextlib.suppress(InputError):
        document, _ = parse_yaml("".join(pieces))
        assert isinstance(document, dict | list | str | int | float | None)


def test_a_duplicate_key_is_reported_with_both_lines():
    assert parse_yaml("a: 1\nb: 2\na: 3\n") == (
        {"a": 3, "b": 2},
        ["line 3: duplicate key 'a' replaces the one on line 1"],
    )


def test_aliases_and_merges_work_and_own_keys_win():
    text = "base: &base {x: 1, y: 2}\nmore: {y: 3, <<: *base, z: *base}\n"
    assert parse_yaml(text) == (yaml.safe_load(text), [])


_LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))
_DEEP_BY_ALIAS = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 80))


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        pytest.param(_LAUGHS, "limit of 200,000 values", id="aliases"),
        pytest.param(_DEEP_BY_ALIAS, "limit of 64 levels", id="deep by alias"),
        pytest.param("[" * 100_000, "limit of 64 levels", id="deep"),
        pytest.param("#" * (MAX_YAML_CHARACTERS + 1), "limit of 4 MiB", id="large"),
        ("&a [*a]", "no complete anchor"),
        ("a: !!python/name:os.getcwd", "not plain data"),
        ("a:\n\tb: 1\n", "line 2 is indented with a tab"),
        ("a: 1\n---\nb: 2\n", "line 3: a second YAML document"),
        ("a: [1, 2\nb: 3\n", "not valid YAML: line 2"),
    ],
)
def test_refusals_name_the_cause(text, complaint):
    with pytest.raises(InputError, match=complaint):
        parse_yaml(text)
