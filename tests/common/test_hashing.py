from dataclasses import dataclass
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seeknal_dagster.common.errors import DiagnosticCode, Position
from seeknal_dagster.common.hashing import Record, compute_digest, serialize_value

scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.dates()
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@given(values)
def test_builtin_values_are_serialized_as_their_repr(value):
    assert serialize_value(value) == repr(value)


def test_a_record_hides_the_names_of_its_class_and_attributes():
    @dataclass
    class Renamed:
        __module__ = "seeknal_dagster.example"
        start_date: date

        def to_record(self):
            return Record("Original", name=(self.start_date,))

    expected = "[Original(name=(datetime.date(2026, 1, 2),))]"
    assert serialize_value([Renamed(date(2026, 1, 2))]) == expected


@pytest.mark.parametrize("value", [Position("a.yml"), DiagnosticCode.CYCLE])
def test_a_package_class_without_a_record_is_rejected(value):
    with pytest.raises(TypeError, match="to_record"):
        compute_digest({"nested": [value]})
