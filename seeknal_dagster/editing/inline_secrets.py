"""Finds credentials that are hard-coded in a project's definitions."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

from seeknal_dagster.common import secrets
from seeknal_dagster.common.errors import (
    Diagnostic,
    DiagnosticCode,
    DiagnosticCollector,
    Position,
    ProjectError,
)
from seeknal_dagster.editing.definition_files import PROFILE_PATTERN, FileContents
from seeknal_dagster.formats.files import DiskFiles
from seeknal_dagster.formats.settings import read_environ, read_profile
from seeknal_dagster.graph.project import DEFAULT_ENV

_QUOTED = r"""(?P<quote>["'])(?P<quoted>(?:(?!(?P=quote)).){0,2000})(?P=quote)?"""
_NAME = r"(?<![\w.-])(?P<name>[\w.-]{1,100})"
# `"token": "x"`, `password="x"`, `TOKEN: str = "x"` and `-- @param token: text = "x"`.
_ASSIGNED = re.compile(rf"""(?={_NAME}["']?\]?\s*(?::\s*\w+\s*=|[:=])\s*[rb]?{_QUOTED})""")
_PLAIN = r"""(?P<plain>(?:\$\{[^}]{0,200}\}|[^\s"'#&;,(){}\[\]]){1,200})"""
# `password: x` in YAML, and a directive's unquoted default.
_IN_YAML = re.compile(rf"""(?={_NAME}["']?:\s+(?i:bearer |basic |[(&;\]]*){_PLAIN})""")
_IN_DIRECTIVE = re.compile(rf"@param\s+{_NAME}\s*:\s*text\s*=\s*{_PLAIN}")
# `password=x` in a connection string or a URL.
_IN_CONNECTION_STRING = re.compile(rf"(?=(?<![\w.-])(?P<name>\w{{1,100}})={_PLAIN})")
# `SECRET 'x'` among the options of a SQL statement.
_IN_OPTIONS = re.compile(rf"(?:^|[(,])\s*{_NAME}\s+(?=')(?={_QUOTED})")
_STRING = re.compile(_QUOTED)
_KEY = re.compile(r"""(\s*(?:- )?)["']?([\w.-]+)["']?:\s*(?:[|>][-+]?|[{\[])?\s*""")
_KEY_BLOCK = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY-----")
_SECRET_REFERENCE = re.compile(r"\$\{\w+:?\}|\$[A-Za-z_]\w*|\{\{.*?\}\}|\{[^{}]*\}|%\(?\w*\)?s")
_EMPTY_VALUE = re.compile(r"(bearer|basic)?\s*|null|none|true|false|~|\*+|[|>][-+]?", re.I)
_METADATA_SUFFIX = re.compile(r"[_.-](env|var|name|file|path|column|col|field|count|length)$", re.I)
_DOCUMENTATION_SECTIONS = ("columns", "features", "datasets", "documentation")


def register_project_secrets(root: Path) -> None:
    """Register the credentials in a project's `.env` and profiles, so that copies are detected."""
    files = DiskFiles(root)
    environ = read_environ(files, DiagnosticCollector())
    for profile in filter(Path.is_file, root.glob(PROFILE_PATTERN)):
        read_profile(files, DEFAULT_ENV, profile, environ, DiagnosticCollector())


def reject_inline_secrets(files: FileContents, not_secret: Collection[str]) -> None:
    """Raise ProjectError for credentials in `files`, except at the locations in `not_secret`."""
    if diagnostics := [
        diagnostic
        for diagnostic in find_inline_secrets(files)
        if diagnostic.position.file not in not_secret and str(diagnostic.position) not in not_secret
    ]:
        raise ProjectError(diagnostics)


def find_inline_secrets(files: FileContents) -> list[Diagnostic]:
    """Return a diagnostic for each credential in `files`, with its location but not its value."""
    return [
        Diagnostic(
            Position(name, line_number),
            f"{cause}, and would be shared.",
            "Keep it in .env or profiles.yml, and refer to it as ${NAME} or through a connection. "
            f"If it is not a secret, pass --not-secret {name}:{line_number}.",
            code=DiagnosticCode.INLINE_SECRET,
        )
        for name, content in files.items()
        for line_number, cause in _scan_file(name, content.decode("utf-8", "replace"))
    ]


def _scan_file(file: str, text: str) -> Iterator[tuple[int, str]]:
    is_yaml = file.lower().endswith((".yml", ".yaml"))
    parent_keys: list[tuple[int, str]] = []
    for line_number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            indent = len(line) - len(line.lstrip())
            parent_keys = [entry for entry in parent_keys if entry[0] < indent]
        keys = [key for _, key in parent_keys]
        is_documentation = file == "documentation.json" or any(
            key in _DOCUMENTATION_SECTIONS for key in keys
        )
        if _KEY_BLOCK.search(line) or _has_known_secret(line):
            yield line_number, "This line contains a credential"
        elif not is_documentation and (
            name := _find_secret_setting(line, file, keys[-1:], is_yaml)
        ):
            yield line_number, f"`{name}` is hard-coded here"
        if (key := _KEY.fullmatch(line)) and not file.endswith((".py", ".sql")):
            parent_keys.append((len(key[1]), key[2]))


def _find_secret_setting(line: str, file: str, parent: list[str], is_yaml: bool) -> str | None:
    settings = [
        (match["name"], match["quoted"])
        for pattern in (_ASSIGNED, _IN_OPTIONS)
        for match in pattern.finditer(line)
    ]
    # In code, `password=password` outside a string only passes a variable.
    texts = [line] if is_yaml else [match["quoted"] for match in _STRING.finditer(line)]
    plain = [match for text in texts for match in _IN_CONNECTION_STRING.finditer(text)]
    plain += (_IN_YAML if is_yaml else _IN_DIRECTIVE).finditer(line)
    settings += [(match["name"], match["plain"]) for match in plain]
    if parent and not _KEY.match(line):
        settings.append((parent[0], line.strip(" \t\r\"',]}")))
    elif parent and (default := re.fullmatch(r'\s*"default": "(.*)",?\s*', line)):
        settings.append((parent[0], default[1]))
    for name, value in settings:
        is_secret = secrets.is_secret_name(name) and not _METADATA_SUFFIX.search(name)
        if is_secret and _is_literal(value):
            return name
    return None


def _is_literal(value: str) -> bool:
    if re.search(r"\$\{\w+:[^}]", value):
        return True
    return not _EMPTY_VALUE.fullmatch(_SECRET_REFERENCE.sub("", value))


def _has_known_secret(line: str) -> bool:
    """Return whether `line` has a password in a URL, or a secret from `.env` or a profile."""
    masked = secrets.mask_secrets(line)
    if masked == line:
        return False
    unmasked_parts = masked.split(secrets.MASK)
    masked_parts = re.fullmatch("(.*?)".join(map(re.escape, unmasked_parts)), line, re.DOTALL)
    return masked_parts is None or any(
        # A password such as `postgres` is also an ordinary word, which reveals nothing.
        _is_literal(value) and (before.endswith(":") or not re.fullmatch("[a-z]{1,12}", value))
        for before, value in zip(unmasked_parts, masked_parts.groups(), strict=False)
    )
