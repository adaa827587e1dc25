"""Python scripts, and the constants of sandboxed script nodes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from seeknal_dagster.common.hashing import Record

Language = Literal["sql", "javascript", "python"]
DeclaredType = Literal["string", "number", "boolean", "date", "json"]
CompletionStatus = Literal["success", "failure"]

ERROR_PORT, NOTIFY_PORT = "error", "notify"
ERROR_COLUMNS = {"reason": "VARCHAR", "message": "VARCHAR", "line": "INTEGER"}
NOTIFY_COLUMNS = {"status": "VARCHAR", "rows": "BIGINT", **ERROR_COLUMNS}
UNLISTED_IMPORT = 'Python library "{}" is not in the picked Libraries set.'


@dataclass(frozen=True, kw_only=True)
class Script:
    """A Python file, and the environment that it runs in."""

    file: str
    header: Mapping[str, Any]
    """Its PEP 723 metadata, including `added_packages`."""
    imports: tuple[str, ...] = ()
    """The top-level modules that it and its project modules import."""
    code_digest: str
    """A digest of the file and the project modules that it imports, without comments."""
    impurity: str | None = None
    """What it may read besides its inputs, such as 'the clock'."""
    keywords: tuple[str, ...] = ()
    """The decorator's keywords. Each is in `ctx.params`, where a run can override it."""
    sources: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)
    """The text of the file and its project modules as loaded, by path. This text is what runs."""
    added_packages: tuple[str, ...] = ()
    """The names of the dependencies in `header` that the file itself does not list."""

    def to_record(self) -> Record:
        """Return the fields that are hashed, under their stored names."""
        return Record("Script", file=self.file, header=self.header, code=self.code_digest)
