"""Seeknal's `ctx.llm`, which is not supported."""

from __future__ import annotations

from typing import Any, NoReturn

from ..errors import ContractError

UNSUPPORTED_MESSAGE = (
    "ctx.llm is not supported. Call the provider's own client instead, and list its package, "
    "such as google-genai or ollama, in the file's header."
)


class PipelineLLM:
    """An importable placeholder, so that only a node that instantiates it fails."""

    was_accessed = False
    """Fails a node that catches the error, which would otherwise publish its fallback values."""

    def __init__(self, *_: Any, **__: Any) -> None:
        self.from_context(None)

    @staticmethod
    def from_context(ctx: Any) -> NoReturn:
        """Raise ContractError."""
        PipelineLLM.was_accessed = True
        raise ContractError(UNSUPPORTED_MESSAGE)
