"""Resolves the references to its inputs in a transform's SQL."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from seeknal_dagster.common.errors import CompileError, DiagnosticCode, suggest_name
from seeknal_dagster.compiler.runtime_values import RuntimeValue, substitute_text
from seeknal_dagster.graph.nodes import Input, find_input
from seeknal_dagster.sql.text import split_spans

_REF = re.compile(
    r"""(?:\{\{\s*)?(?<![\w.])ref\s*\(\s*(['"])(?P<id>[^'"\n]*)\1\s*\)(?:\s*\}\})?"""
    r"|(?<![\w.])__THIS__\b|(?<!\{)\{(?P<braced>\w+)\}(?!\})|\$(?P<dollar>\w+)",
    re.IGNORECASE,
)


class InputReference(NamedTuple):
    """A reference to an input, at the offsets `start` to `end` of the SQL."""

    start: int
    end: int
    ref: str | None
    """None for __THIS__."""
    alias: str | None = None


def find_input_references(sql: str, inputs: Sequence[Input]) -> Iterator[InputReference]:
    """Yield each `ref('id')`, `__THIS__`, `{alias}` and `$alias` outside strings and comments."""
    by_alias = {edge.alias: edge.ref for edge in inputs if edge.alias}
    code = "".join(
        text if kind == "code" else _blank_span(text, keep_quotes=kind != "comment")
        for kind, text in split_spans(sql)
    )
    for match in _REF.finditer(code):
        if match["id"] is not None:
            yield InputReference(*match.span(), sql[match.start("id") : match.end("id")].strip())
        elif not (alias := match["braced"] or match["dollar"]):
            yield InputReference(*match.span(), None)
        elif alias in by_alias:
            yield InputReference(*match.span(), by_alias[alias], alias)


def get_input_index(reference: InputReference, inputs: Sequence[Input]) -> int:
    """Return the index in `inputs` of `reference`. Raise `CompileError` if it matches none."""
    refs = [edge.ref for edge in inputs]
    if reference.alias:
        return [edge.alias for edge in inputs].index(reference.alias)
    if reference.ref is None:
        if len(refs) != 1:
            raise CompileError(
                f"__THIS__ needs exactly one input, and there are {len(refs)}.",
                "Name the input with ref('kind.name').",
                code=DiagnosticCode.UNKNOWN_REFERENCE,
            )
        return 0
    for candidate in (reference.ref, f"asset:{reference.ref}"):
        if edge := find_input(inputs, candidate):
            return inputs.index(edge)
    hint = f"Add `- ref: {reference.ref}` under `inputs:`."
    suggestion = suggest_name(reference.ref, refs, " ").strip()
    raise CompileError(
        f"ref('{reference.ref}') is not among the inputs.",
        f"{suggestion} {hint}".lstrip(),
        code=DiagnosticCode.UNKNOWN_REFERENCE,
    )


def replace_input_references(
    sql: str, inputs: Sequence[Input], values: Sequence[RuntimeValue] = ()
) -> str:
    """Return `sql` with each input reference replaced by `input_<index>`.

    `values` resolves the markers of runtime values inside a `ref('...')`.
    """
    fragments, offset = [], 0
    for reference in find_input_references(sql, inputs):
        resolved = reference._replace(ref=reference.ref and substitute_text(reference.ref, values))
        fragments += [sql[offset : reference.start], f"input_{get_input_index(resolved, inputs)}"]
        offset = reference.end
    return "".join([*fragments, sql[offset:]])


def _blank_span(text: str, keep_quotes: bool) -> str:
    if keep_quotes and len(text) > 1:
        return text[0] + "_" * (len(text) - 2) + text[-1]
    return " " * len(text)
