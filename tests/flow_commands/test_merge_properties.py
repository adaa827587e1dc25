import copy
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seeknal_dagster.editing.flows.json_format import format_json
from seeknal_dagster.editing.flows.merging import merge_documents

NAMES = st.sampled_from("abc")
VALUES = st.sampled_from(
    [0, 1, True, "1", None, [1, 2], {"x": "A", "y": "B"}, {"y": "B", "x": "A"}]
)
PARAMS = st.dictionaries(NAMES, VALUES)
NODES = st.fixed_dictionaries(
    {"template": st.sampled_from("tu"), "params": PARAMS}, optional={"label": NAMES}
)
SOURCES = st.fixed_dictionaries({"source": NAMES, "sourceHandle": NAMES})


def build_flow(nodes, edges):
    return {
        "nodes": [{"id": name, **node} for name, node in nodes.items()],
        "edges": [{"id": to, "target": to, "targetHandle": "in", **e} for to, e in edges.items()],
    }


FLOWS = st.builds(build_flow, st.dictionaries(NAMES, NODES), st.dictionaries(NAMES, SOURCES))


@st.composite
def draw_edited_flow(draw, base):
    flow, other = copy.deepcopy(base), draw(FLOWS)
    for key in ("nodes", "edges"):
        kept = {item["id"]: item for item in flow[key] if draw(st.integers(0, 5))}
        kept |= {item["id"]: item for item in other[key] if not draw(st.integers(0, 3))}
        flow[key] = draw(st.permutations(list(kept.values())))
    for node in flow["nodes"]:
        node["params"] |= draw(st.dictionaries(NAMES, VALUES, max_size=1))
    return flow


HISTORIES = FLOWS.flatmap(
    lambda base: st.tuples(st.just(base), draw_edited_flow(base), draw_edited_flow(base))
)


def flatten_flow(flow):
    """Return every value in `flow`, ignoring the order of its nodes and edges."""
    values = {("edge", edge["id"]): json.dumps(edge, sort_keys=True) for edge in flow["edges"]}
    for node in flow["nodes"]:
        values["template", node["id"]] = node["template"]
        values |= {("label", node["id"]): node["label"]} if "label" in node else {}
        values |= {(node["id"], name): json.dumps(value) for name, value in node["params"].items()}
    return values


@given(FLOWS, FLOWS)
def test_one_sided_or_identical_edits_merge_unchanged(base, changed):
    for ours, theirs in ((changed, base), (base, changed), (changed, changed)):
        merged = merge_documents(base, ours, theirs)
        assert (merged.conflicts, flatten_flow(merged.ours)) == ([], flatten_flow(changed))


@given(HISTORIES)
def test_swapping_the_sides_swaps_only_the_conflicts(history):
    base, ours, theirs = history
    one, other = merge_documents(base, ours, theirs), merge_documents(base, theirs, ours)
    assert set(one.conflicts) == set(other.conflicts)
    assert (flatten_flow(one.ours), flatten_flow(one.theirs)) == (
        flatten_flow(other.theirs),
        flatten_flow(other.ours),
    )
    assert bool(one.conflicts) == (flatten_flow(one.ours) != flatten_flow(one.theirs))


@given(HISTORIES)
def test_clean_merge_contains_exactly_the_edits(history):
    original = copy.deepcopy(history)
    merged = merge_documents(*history)
    assert history == original
    base, ours, theirs = map(flatten_flow, history)
    result = flatten_flow(merged.ours)
    for key in {*base, *ours, *theirs, *result}:
        edits = {ours.get(key), theirs.get(key)} - {base.get(key)}
        assert result.get(key) in (ours.get(key), theirs.get(key))
        assert merged.conflicts or {result.get(key)} == (edits or {base.get(key)})


@given(FLOWS, FLOWS, st.sets(NAMES))
def test_edits_of_different_ids_never_conflict(base, target, our_ids):
    def apply_edits(ids):
        return {
            key: [item for item in base[key] if item["id"] not in ids]
            + [item for item in target[key] if item["id"] in ids]
            for key in base
        }

    merged = merge_documents(base, apply_edits(our_ids), apply_edits(set("abc") - our_ids))
    assert (merged.conflicts, flatten_flow(merged.ours)) == ([], flatten_flow(target))


@given(FLOWS)
def test_formatting_preserves_content_and_is_idempotent(flow):
    formatted = json.loads(format_json(flow))
    assert flatten_flow(formatted) == flatten_flow(flow)
    assert format_json(formatted) == format_json(flow)


JSON = st.recursive(
    st.none() | st.booleans() | NAMES,
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["nodes", "edges", "id", "params", "a"]), inner)
    ),
    max_leaves=8,
)


@given(st.lists(st.fixed_dictionaries({}, optional={"nodes": JSON, "edges": JSON}), min_size=3))
def test_files_of_any_shape_merge_to_json(sides):
    assert isinstance(json.loads(format_json(merge_documents(*sides[:3]).ours)), dict)


def build_single_node_flow(**keys):
    return {"nodes": [{"id": "a", "template": "t", **keys}]}


@pytest.mark.parametrize(
    ("ours", "theirs", "result"),
    [
        (
            build_single_node_flow(position={"x": 1}),
            build_single_node_flow(position={"x": 2}),
            build_single_node_flow(position={"x": 1}),
        ),
        ({"nodes": []}, build_single_node_flow(position={"x": 2}), {"nodes": []}),
        (
            build_single_node_flow(position={"x": 1}),
            build_single_node_flow(template="u"),
            build_single_node_flow(template="u"),
        ),
        ({"nodes": []}, build_single_node_flow(label="A"), None),
        (build_single_node_flow(template="u"), build_single_node_flow(params={"n": 1}), None),
    ],
)
def test_replaced_node_conflicts_with_every_edit_except_a_move(ours, theirs, result):
    merged = merge_documents(build_single_node_flow(), ours, theirs)
    assert (None if merged.conflicts else merged.ours) == result


def test_edge_added_on_both_sides_is_deduplicated():
    endpoints = {"source": "a", "sourceHandle": "out", "target": "b", "targetHandle": "in"}
    ours, theirs = ({"edges": [{"id": name, **endpoints}]} for name in ("e1", "e2"))
    assert merge_documents({"edges": []}, ours, theirs).ours == ours
