"""Evaluates Dagster's selection syntax over a project's outputs, without importing Dagster."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase

from seeknal_dagster.common.errors import UsageError, suggest_name
from seeknal_dagster.graph.graph import Graph
from seeknal_dagster.graph.names import sanitize_name
from seeknal_dagster.graph.nodes import Output, StoreName

_TOKEN = re.compile(r'\d+\+|\+\d*|[()]|(?:"[^"]*"|[^\s()+"])+|"')
_UPSTREAM_OPERATOR = re.compile(r"(\d*)\+")
_DOWNSTREAM_OPERATOR = re.compile(r"\+(\d*)")
_BARE_KEY = re.compile(r"(\+*)(\w+/[\w/]+)(\+*)")
_KEYWORDS = ("AND", "OR", "NOT")
_MAX_LENGTH = 20_000
_MAX_DEPTH = 50
_EXAMPLE = "Write it as in `tag:daily or +key:transform/paid`."

_Adjacency = Mapping[str, set[str]]


def select_outputs(text: str, graph: Graph, group: str, store: StoreName) -> set[str]:
    """Return the ids of the outputs that the selection `text` matches.

    `group` and `store` are the project's defaults, for nodes that set none.

    Raises:
        UsageError: `text` is malformed, or names an unknown node or attribute value.
    """
    if len(text) > _MAX_LENGTH:
        raise UsageError(
            f"The selection exceeds {_MAX_LENGTH:,} characters. Tag the nodes, and select the tag."
        )
    if legacy := _BARE_KEY.fullmatch(text.strip()):  # in the legacy syntax, each + is one level
        text = f"{len(legacy[1])}+{legacy[2]}+{len(legacy[3])}"
    tokens = _TOKEN.findall(re.sub(r"\b(key|tag|group|owner|kind) ?: +", r"\1:", text))
    parser = _Parser(tokens, graph, group, store)
    selected = parser.parse_union(0)
    if tokens:
        raise UsageError(f"Unexpected '{tokens[0]}' in selection. Join terms with `and` or `or`.")
    return selected


class _Parser:
    """A recursive descent parser, which consumes `tokens` in place."""

    def __init__(self, tokens: list[str], graph: Graph, group: str, store: StoreName) -> None:
        self._tokens, self._graph = tokens, graph
        self._attributes: dict[str, Callable[[Output], Iterable[str]]] = {
            "key": lambda output: ["/".join(output.asset_key)],
            "tag": lambda output: output.node.tags,
            "group": lambda output: [output.node.group or group],
            "owner": lambda output: (
                [output.node.owner.removeprefix("team:")] if output.node.owner else []
            ),
            "kind": lambda output: [
                *output.node.task.asset_kinds,
                (output.node.store or store) if output.port.has_table else output.node.kind,
            ],
        }
        self._parents: _Adjacency = {
            output.id: {
                edge.ref for edge in output.node.upstream_edges if edge.ref in graph.outputs
            }
            | {output.node.get_output(port).id for port in output.port.reads_ports}
            for output in graph.outputs.values()
        }
        self._children: _Adjacency = defaultdict(set)
        for child, parents in self._parents.items():
            for parent in parents:
                self._children[parent].add(child)

    def parse_union(self, depth: int) -> set[str]:
        """Parse terms joined by `or`, at the nesting level `depth`, and return their outputs."""
        selected = self._parse_intersection(depth)
        while self._accept_token("or"):
            selected |= self._parse_intersection(depth)
        return selected

    def _parse_intersection(self, depth: int) -> set[str]:
        selected = self._parse_traversal(depth)
        while self._accept_token("and"):
            selected &= self._parse_traversal(depth)
        return selected

    def _parse_traversal(self, depth: int) -> set[str]:
        if depth > _MAX_DEPTH:
            raise UsageError(
                f"The selection is nested more than {_MAX_DEPTH} levels deep. Flatten it."
            )
        if self._accept_token("not"):
            return self._graph.outputs.keys() - self._parse_traversal(depth + 1)
        upstream_operator = self._accept_token(_UPSTREAM_OPERATOR)
        selected = self._parse_term(depth)
        downstream_operator = self._accept_token(_DOWNSTREAM_OPERATOR)
        upstream = (
            _find_reachable(selected, self._parents, upstream_operator[1])
            if upstream_operator
            else set()
        )
        return (
            selected
            | upstream
            | (
                _find_reachable(selected, self._children, downstream_operator[1])
                if downstream_operator
                else set()
            )
        )

    def _parse_term(self, depth: int) -> set[str]:
        function = self._accept_token("sinks|roots")
        if not self._accept_token(r"\("):
            if function or not (word := self._accept_token(r'(?!(and|or|")$)[^()+].*')):
                actual = f"'{self._tokens[0]}' in" if self._tokens else "end of"
                raise UsageError(f"Unexpected {actual} selection: expected a term. {_EXAMPLE}")
            return self._resolve_word(word[0])
        selected = self.parse_union(depth + 1)
        if not self._accept_token(r"\)"):
            raise UsageError(f"A bracket is not closed. {_EXAMPLE}")
        if not function:
            return selected
        adjacency = self._children if function[0] == "roots" else self._parents
        return selected - _find_reachable(selected, adjacency)

    def _resolve_word(self, word: str) -> set[str]:
        attribute, colon, value = word.partition(":")
        if colon and attribute in self._attributes:
            return self._filter_by_attribute(attribute, value.replace('"', ""))
        if colon and attribute.isidentifier():
            choices = ", ".join(f"{name}:" for name in self._attributes)
            raise UsageError(f"`{attribute}:` cannot select here. Use {choices} or a node's id.")
        name = word.replace('"', "")
        if name == "*":
            return set(self._graph.outputs)
        # Dagster's legacy syntax: a bare key, with * for all ancestors or descendants.
        selected = {output.id for output in self._graph.find_node(name.strip("*")).outputs}
        upstream = _find_reachable(selected, self._parents) if name.startswith("*") else set()
        return (
            selected
            | upstream
            | (_find_reachable(selected, self._children) if name.endswith("*") else set())
        )

    def _filter_by_attribute(self, attribute: str, value: str) -> set[str]:
        """Match `value` as the project's files spell it, or as Dagster displays it."""
        values = {
            output.id: self._attributes[attribute](output)
            for output in self._graph.outputs.values()
        }
        known = {text for texts in values.values() for text in texts}
        value = value.removeprefix("team:") if attribute == "owner" else value
        pattern = re.sub(r"[?\[]", r"[\g<0>]", value)

        def is_match(text: str) -> bool:
            dagster_name = (
                sanitize_name(text.replace(":", "."), ".-") if attribute == "tag" else None
            )
            return fnmatchcase(text, pattern) or fnmatchcase(
                dagster_name or sanitize_name(text), pattern
            )

        if not (matches := set(filter(is_match, known))):
            raise UsageError(f"No node has the {attribute} '{value}'. {suggest_name(value, known)}")
        return {output_id for output_id, texts in values.items() if matches.intersection(texts)}

    def _accept_token(self, pattern: str | re.Pattern[str]) -> re.Match[str] | None:
        token = self._tokens[0] if self._tokens else ""
        if match := re.fullmatch(pattern, token.lower() if token in _KEYWORDS else token):
            del self._tokens[0]
        return match


def _find_reachable(starts: set[str], adjacency: _Adjacency, max_depth: str = "") -> set[str]:
    reachable: set[str] = set()
    frontier, remaining = starts, int(max_depth[:9]) if max_depth else -1
    while frontier and remaining != 0:
        frontier = {other for output in frontier for other in adjacency[output]} - reachable
        reachable |= frontier
        remaining -= 1
    return reachable
