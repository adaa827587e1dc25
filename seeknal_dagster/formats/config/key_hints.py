"""Hints for unknown keys that are misspelled or belong to another tool."""

from collections.abc import Iterable

from seeknal_dagster.common.errors import find_closest_match

_HINTS = {
    "Use `mode: merge` with `keys: [column]`.": (
        *("unique_key", "unique_keys", "primary_key", "primary_keys", "merge_key", "merge_keys"),
        *("key", "grain"),
    ),
    "Use `mode`: replace, append, or merge with `keys`.": (
        *("materialized", "incremental", "incremental_strategy", "strategy"),
        *("write_mode", "write_disposition", "if_exists"),
    ),
    "Use `partitions: {type: daily, start: DATE, column: NAME}`.": (
        *("partition_by", "partitioned_by", "partition_column", "partitions_def"),
    ),
    "Use `freshness: {time_column: NAME, lookback: 1h}` on a database source.": (
        *("watermark", "time_column", "incremental_key", "loaded_at_field", "lookback"),
    ),
    "Use `tests` on the node, as in `tests: [{not_null: [id]}, {unique: [id]}]`.": (
        *("data_tests", "checks", "constraints", "not_null", "unique", "accepted_values"),
    ),
    'Use `automation: {cron: "0 2 * * *"}`.': ("schedule", "cron"),
    "Put `mode`, `keys` and the other settings at the top level of the node.": ("config",),
}
_HINT_BY_KEY = {key: hint for hint, keys in _HINTS.items() for key in keys}


def get_equivalent_hint(key: str) -> str | None:
    """Return a hint that names the equivalent of another tool's `key`, or None."""
    return _HINT_BY_KEY.get(key.lower())


def find_misspelling(word: str, choices: Iterable[str], cutoff: float) -> str | None:
    """Return the choice that `word` resembles. Similarity alone misses transposed letters."""
    choices, letters = list(choices), sorted(word.lower())
    anagrams = (choice for choice in choices if sorted(choice.lower()) == letters)
    return find_closest_match(word, choices, cutoff) or next(anagrams, None)
