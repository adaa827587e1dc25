from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.connectors.base.identifiers import join_qualified_name, split_qualified_name
from seeknal_dagster.engine.sources.databases import require_single_query
from seeknal_dagster.sql.text import format_literal

SPECIAL_TEXT = "ab å.\"`';-\n"


@given(st.lists(st.text(SPECIAL_TEXT, min_size=1), min_size=1, max_size=3))
def test_any_qualified_name_round_trips(parts):
    assert split_qualified_name(join_qualified_name(parts)) == parts


@given(st.text(SPECIAL_TEXT))
def test_any_text_parses_as_a_name_or_is_rejected(text):
    with suppress(NodeError):
        parts = split_qualified_name(text)
        assert split_qualified_name(join_qualified_name(parts)) == parts


@given(st.text(SPECIAL_TEXT))
def test_only_the_trailing_semicolon_is_removed_from_a_query(text):
    query = f"/* ; */ SELECT {format_literal(text)}"
    assert require_single_query(f"{query};", mysql=False) == query
