from datetime import date, datetime, timedelta

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seeknal_dagster.runtime.errors import ContractError
from seeknal_dagster.runtime.pipeline import FeatureFrame

LARGE_INTEGER = 2**53 + 1
START = datetime(2026, 1, 1)
TIMESTAMPS = st.integers(0, 6).map(lambda hours: START + timedelta(hours=12 * hours))
ROWS = st.lists(
    st.tuples(
        st.sampled_from([LARGE_INTEGER, LARGE_INTEGER - 1, 7, None]),
        st.sampled_from(["a", "b", None]),
        st.none() | TIMESTAMPS,
    ),
    max_size=14,
)
TIME_FORMATTERS = st.sampled_from(
    [
        lambda times: times,
        lambda times: times.dt.as_unit("ns"),
        lambda times: times.dt.tz_localize("UTC").dt.tz_convert("Asia/Jakarta"),
        lambda times: times.dt.strftime("%Y-%m-%d %H:%M").astype(object),
    ]
)


def build_frame(records, time_column, format_times, id_column):
    return pd.DataFrame(
        {
            "id": pd.Series([record[0] for record in records], dtype="Int64"),
            "shop": pd.Series([record[1] for record in records], dtype=object),
            time_column: format_times(
                pd.Series([record[2] for record in records], dtype="datetime64[s]")
            ),
            id_column: pd.Series(range(LARGE_INTEGER, LARGE_INTEGER + len(records)), dtype="int64"),
        }
    ).set_axis([0] * len(records))


def find_latest_id(history, keys, timestamp):
    candidates = [
        (time, LARGE_INTEGER + index)
        for index, (*row_keys, time) in enumerate(history)
        if row_keys == keys and time and timestamp and time <= timestamp
    ]
    return max(candidates)[1] if candidates else None


def convert_nulls(values):
    return [None if pd.isna(value) else value for value in values]


@settings(max_examples=150)
@given(ROWS, ROWS, TIME_FORMATTERS, TIME_FORMATTERS)
def test_pit_join_matches_a_linear_search(history, spine, format_event_times, format_spine_dates):
    features = FeatureFrame(
        build_frame(history, "at", format_event_times, "x"), "e", ["id", "shop"], "at"
    )
    joined = features.pit_join(build_frame(spine, "day", format_spine_dates, "row"), "day")
    assert list(joined.columns) == ["id", "shop", "day", "row", "at", "x"]
    assert joined["row"].tolist() == list(range(LARGE_INTEGER, LARGE_INTEGER + len(spine)))
    assert convert_nulls(joined["x"]) == [
        None if None in keys else find_latest_id(history, keys, day) for *keys, day in spine
    ]


@settings(max_examples=80)
@given(ROWS, TIMESTAMPS, TIME_FORMATTERS)
def test_as_of_matches_a_linear_search(history, timestamp, format_times):
    features = FeatureFrame(
        build_frame(history, "at", format_times, "x"), "e", ["id", "shop"], "at"
    )
    expected = {find_latest_id(history, keys, timestamp) for *keys, _ in history} - {None}
    assert sorted(features.as_of(str(timestamp))["x"]) == sorted(expected)


@pytest.fixture
def features():
    columns = {"id": [7, 8], "at": [date(2026, 1, 1)] * 2, "note": ["a", "b"], "ok": [True, False]}
    return FeatureFrame(pd.DataFrame(columns), "e", ["id"], "at")


def test_spine_columns_take_precedence_and_keep_cols_selects_them(features):
    spine = pd.DataFrame({"id": ["7", "9"], "day": "2026-01-02", "note": "own", "label": 1, "z": 0})
    before = spine.copy()
    joined = features.pit_join(spine, "day")
    assert joined["note"].tolist() == ["own", "own"]
    assert convert_nulls(joined["ok"]) == [True, None]
    assert joined["day"].dtype.kind == joined["at"].dtype.kind == "M"
    trimmed = features.pit_join(spine, "day", keep_cols=["label"])
    assert list(trimmed.columns) == ["id", "day", "label", "at", "ok"]
    pd.testing.assert_frame_equal(spine, before)
    assert features["at"].tolist() == [date(2026, 1, 1)] * 2


@pytest.mark.parametrize(
    ("spine", "expected"),
    [
        ({"key": [7], "day": ["2026-01-02"]}, "The spine has no column 'id'"),
        ({"id": [7], "day": ["soon"]}, "'day' cannot be read as times"),
        ({"id": [7], "day": [20260102]}, "holds numbers, and the other times"),
        ({"id": ["c7"], "day": ["2026-01-02"]}, "numbers on one side"),
    ],
)
def test_an_incompatible_spine_is_rejected(features, spine, expected):
    with pytest.raises(ContractError, match=expected):
        features.pit_join(pd.DataFrame(spine), "day")


def test_a_feature_frame_supports_dataframe_operations(features):
    copied = features.copy()
    copied["extra"] = 1
    assert (copied.join_keys, "extra" in copied, "extra" in features) == (["id"], True, False)
    assert type(features.to_df()) is type(features.head()) is pd.DataFrame
    assert features.merge(copied[["id", "extra"]]).groupby("extra").size().tolist() == [2]
