"""Exceptions, diagnostics, and the positions in a project's files that they refer to."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from difflib import get_close_matches
from enum import StrEnum, auto


class DiagnosticCode(StrEnum):
    """The category of a diagnostic. Code branches on this, never on the message."""

    SYNTAX_ERROR = auto()
    UNREADABLE_FILE = auto()
    MISSING_FILE = auto()
    LIMIT_EXCEEDED = auto()
    MISSING_KEY = auto()
    UNKNOWN_KEY = auto()
    DUPLICATE_KEY = auto()
    INVALID_VALUE = auto()
    CONFLICTING_SETTINGS = auto()
    IGNORED_SETTING = auto()
    UNSUPPORTED_FEATURE = auto()
    INVALID_NAME = auto()
    DUPLICATE_NAME = auto()
    DUPLICATE_ID = auto()
    TABLE_NAME_COLLISION = auto()
    UNKNOWN_REFERENCE = auto()
    CYCLE = auto()
    MISSING_INPUT = auto()
    UNCONNECTED_INPUT = auto()
    MISSING_PARAMETER_VALUE = auto()
    UNKNOWN_PLACEHOLDER = auto()
    INVALID_SQL = auto()
    UNDECLARED_ACCESS = auto()
    NON_STATIC_VALUE = auto()
    INVALID_DEPENDENCY = auto()
    UNSAFE_CODE = auto()
    INLINE_SECRET = auto()
    CONFLICTING_DESTINATION = auto()
    UNUSED_DEFINITION = auto()


@dataclass(frozen=True, order=True)
class Position:
    """A range in a project file. Lines and columns are 1-based; only the start line compares."""

    file: str
    """Relative to the project root."""
    line: int = 1
    column: int | None = field(default=None, compare=False)
    end_line: int | None = field(default=None, compare=False)
    end_column: int | None = field(default=None, compare=False)
    """Exclusive."""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True, order=True)
class Diagnostic:
    """An error or warning in a project file. `message` gives the cause, and `hint` the fix."""

    position: Position
    message: str
    hint: str
    is_warning: bool = False
    code: DiagnosticCode = field(kw_only=True)

    def __str__(self) -> str:
        level = "warning" if self.is_warning else "error"
        return f"{self.position}: {level}: {self.message}\n    {self.hint}"


class SeeknalDagsterError(Exception):
    """The base of this package's errors. Its message is complete, so no traceback is shown."""


class ProjectError(SeeknalDagsterError):
    """The project's files are invalid. `diagnostics` lists the causes, sorted by position."""

    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = tuple(sorted(set(diagnostics)))
        super().__init__("\n".join(map(str, self.diagnostics)))

    @classmethod
    def at_position(
        cls, position: Position, message: str, hint: str, *, code: DiagnosticCode
    ) -> "ProjectError":
        """Create an error with a single diagnostic."""
        return cls([Diagnostic(position, message, hint, code=code)])


class UsageError(SeeknalDagsterError):
    """A command or function was called with arguments that are invalid for this project."""


class NodeError(SeeknalDagsterError):
    """One node cannot be computed. The engine adds the node's file and line."""

    def __init__(self, message: str, position: Position | None = None) -> None:
        super().__init__(message)
        self.position = position
        """Overrides the position of the node's definition."""


class CompileError(NodeError):
    """A node's SQL or parameter is invalid. A loader reports it as a diagnostic."""

    def __init__(self, message: str, hint: str, *, code: DiagnosticCode) -> None:
        super().__init__(f"{message} {hint}")
        self.message = message
        self.hint = hint
        self.code = code


class MissingFileError(NodeError):
    """No file matches a source's path. A partition whose own file is missing waits for it."""


class SourceChangedError(NodeError):
    """A source's files changed after they were fingerprinted, so the engine starts again."""


class RunCancelledError(NodeError):
    """The run was cancelled while the node was waiting or running."""

    def __init__(self, message: str = "The run was cancelled.") -> None:
        super().__init__(message)


class StorageError(SeeknalDagsterError):
    """A store cannot be read or written."""


@dataclass
class DiagnosticCollector:
    """Collects diagnostics, so that loading reports all of them at once."""

    diagnostics: list[Diagnostic] = field(default_factory=list)

    def add_error(
        self, position: Position, message: str, hint: str, *, code: DiagnosticCode
    ) -> None:
        """Record an error, which makes `raise_errors` raise."""
        self.diagnostics.append(Diagnostic(position, message, hint, code=code))

    def add_warning(
        self, position: Position, message: str, hint: str, *, code: DiagnosticCode
    ) -> None:
        """Record a warning, which does not prevent the project from loading."""
        self.diagnostics.append(Diagnostic(position, message, hint, is_warning=True, code=code))

    @contextmanager
    def collect_errors(self) -> Iterator[None]:
        """Record the diagnostics of a `ProjectError` raised in the block, and suppress it."""
        try:
            yield
        except ProjectError as error:
            self.diagnostics.extend(error.diagnostics)

    def raise_errors(self) -> None:
        """Raise a `ProjectError` with all diagnostics, unless they are all warnings."""
        if any(not diagnostic.is_warning for diagnostic in self.diagnostics):
            raise ProjectError(self.diagnostics)


def find_closest_match(name: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    """Return the choice most similar to `name`, ignoring case, if it scores at least `cutoff`."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    if name.lower() in by_lower_case:
        return by_lower_case[name.lower()]
    matches = get_close_matches(name.lower(), by_lower_case, n=1, cutoff=cutoff)
    return by_lower_case[matches[0]] if matches else None


def suggest_name(name: str, choices: Iterable[str], fallback: str | None = None) -> str:
    """Return a hint for the unknown `name`: the closest choice, `fallback`, or all choices."""
    sorted_choices = sorted(choices)
    if match := find_closest_match(name, sorted_choices):
        return f"Did you mean '{match}'?"
    if fallback:
        return fallback
    listed_choices = ", ".join(sorted_choices[:20]) + (", ..." if len(sorted_choices) > 20 else "")
    return f"Choose from: {listed_choices}." if sorted_choices else "None is defined."
