"""Registers the credentials that this process reads, and masks them in its output.

`cli` and `orchestration` mask text where it leaves the process, so lower layers do not mask the
errors that they raise or the text that they return. They mask only what they persist or send, and
text that they are about to truncate, escape or reformat.
"""

import base64
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from urllib.parse import quote, quote_plus, unquote

from seeknal_dagster.common.secret_names import is_secret_name as is_secret_name
from seeknal_dagster.common.secret_names import is_secret_value

MASK = "********"
# A shorter secret occurs inside ordinary words, so it is masked only as a whole word.
_MIN_SUBSTRING_LENGTH = 4
_MIN_SECRET_LENGTH = 3
_MIN_ENCODED_LENGTH = 8
_MIN_LINE_LENGTH = 12
_ELLIPSIS = "..."
_URL_PASSWORD = re.compile(r"(://[^/\s:@]*:)([^/\s]+)(@)")
_URL_TOKEN = re.compile(r"https?://([\w-]{16,})@")
# In a URL's query, or in a connection string. A `{` or a `$` starts a placeholder.
_PAIR = re.compile(r"(?<![^?&;\s])([\w.-]+)=(?:'([^']*)'|([^&;\s{$][^&;\s]*))")
# ODBC and ADO.NET allow braces and spaces, as in `Pwd={a;b};` and `Password = a b;`.
_ODBC_PAIR = re.compile(r"(?:^|;)\s*([\w ]{1,40}?)\s*=\s*(?:\{([^{}]+)\}|([^;{$\s][^;]*))")
# Go's MySQL driver and Oracle's JDBC driver have no `://`.
_LOGIN = re.compile(r"^[\w.-]+:([^\s/]\S*)@(?:tcp|unix)\(|^jdbc:oracle:\w+:\w+/(\S+)@")
_NON_SECRET_VALUES = {"true", "false", "none", "null", "default", "basic", "yes", "off"}
_AUTHORIZATION = re.compile(r"(?:Bearer|Basic|Token) (\S{8,})")


class SecretRegistry:
    """A set of secrets, each in every encoding in which it may appear in output."""

    def __init__(self) -> None:
        self._encodings: set[str] = set()

    def add_setting(self, value: object, name: str) -> None:
        """Add the secrets that `find_secrets` finds in the setting `name`."""
        for secret in find_secrets(value, name):
            is_short = len(secret) < _MIN_SUBSTRING_LENGTH
            self._encodings.update([secret] if is_short else _iter_encodings(secret))

    def has_secret(self, text: str) -> bool:
        """Return whether all of `text` is a secret."""
        return text in self._encodings

    def mask_text(self, text: str) -> str:
        """Return `text` with each secret, and the password of any URL, replaced by `MASK`."""
        registered = tuple(self._encodings)  # a snapshot, since other threads may add to it
        for secret in sorted([secret for secret in registered if secret in text], key=len)[::-1]:
            if len(secret) < _MIN_SUBSTRING_LENGTH:
                text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", MASK, text)
            else:
                text = text.replace(secret, MASK)
        if registered and _ELLIPSIS in text:
            text = _mask_truncated_secrets(text, registered)
        return _URL_PASSWORD.sub(rf"\1{MASK}\3", text) if "://" in text else text


process_registry = SecretRegistry()
"""Lives as long as the process, because the terminal and the logs outlive any project or run."""


def register_secret(value: object, name: str = "secret") -> None:
    """Add the secrets in the setting `name` to `process_registry`."""
    process_registry.add_setting(value, name)


def find_secrets(value: object, name: str) -> Iterator[str]:
    """Yield the credentials at any depth of `value`, which is the value of the setting `name`.

    A string is yielded whole if `name` identifies a credential. A password that is embedded in a
    URL, a connection string or JSON is yielded under any name.
    """
    if isinstance(value, Mapping):
        for key, item in value.items():
            is_inherited = name != "secret" and is_secret_name(name)
            yield from find_secrets(item, name if is_inherited else str(key))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from find_secrets(item, name)
    elif isinstance(value, str | int) and not isinstance(value, bool):
        text = str(value)
        candidates = _find_embedded_secrets(text)
        if is_secret_value(name, text):
            candidates += [text, *_AUTHORIZATION.findall(text)]
        for secret in candidates:
            if len(secret) >= _MIN_SECRET_LENGTH and secret.lower() not in _NON_SECRET_VALUES:
                yield secret


def mask_secrets(text: str) -> str:
    """Return `text` with the secrets of `process_registry` replaced by `MASK`."""
    return process_registry.mask_text(text)


def mask_data(value: object) -> object:
    """Mask the scalars in `value` before JSON encoding, since masking could corrupt JSON text."""
    if isinstance(value, Mapping):
        return {key: mask_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(mask_data, value))
    if isinstance(value, str):
        return mask_secrets(value)
    is_secret = not isinstance(value, bool | None) and process_registry.has_secret(str(value))
    return MASK if is_secret else value


def _find_embedded_secrets(text: str) -> list[str]:
    matches = [match[2] for match in _URL_PASSWORD.finditer(text)] + _URL_TOKEN.findall(text)
    if "=" in text:
        pairs = ((name, quoted or bare) for name, quoted, bare in _PAIR.findall(text))
        matches += [value for name, value in pairs if is_secret_value(name, value)]
    if "=" in text and ";" in text:
        pairs = ((name, braced or bare) for name, braced, bare in _ODBC_PAIR.findall(text))
        matches += [value for name, value in pairs if is_secret_name(name)]
    matches += [password for match in _LOGIN.findall(text) for password in match if password]
    if text.startswith("{"):  # such as a service account's key
        with suppress(ValueError, RecursionError):
            matches += find_secrets(json.loads(text), "params")
    return [*matches, *map(unquote, matches)]


def _iter_encodings(secret: str) -> Iterator[str]:
    """Yield `secret` verbatim, and in its URL, SQL, JSON, Python, Base64 and hex encodings."""
    raw = secret.encode(errors="surrogateescape")
    yield from (secret, quote_plus(raw))
    # The last two are what JavaScript's encodeURIComponent and encodeURI do not escape.
    yield from (quote(raw, safe) for safe in ("", "/", "!'()*", "!'()*;/?:@&=+$,#"))
    as_json = (json.dumps(secret, ensure_ascii=is_ascii)[1:-1] for is_ascii in (True, False))
    in_sql = secret.replace("'", "''")
    yield from (*as_json, in_sql, secret.replace('"', '""'), in_sql.replace('"', '""'))
    escaped = secret.replace("\\", "\\\\").replace("'", "\\'")
    yield from (escaped, repr(secret)[1:-1], repr(raw)[2:-1])
    # A node's output is forwarded line by line, and a key file has many lines.
    yield from (line for line in secret.splitlines() if len(line) >= _MIN_LINE_LENGTH)
    if len(raw) >= _MIN_ENCODED_LENGTH:
        yield raw.hex()
        # Inside longer text, as in a Basic header, the encoding depends on the offset modulo 3.
        for offset in range(3):
            aligned = raw[offset : len(raw) - (len(raw) - offset) % 3]
            yield from (base64.b64encode(aligned).decode(), base64.b64encode(raw).decode())


def _mask_truncated_secrets(text: str, registered: tuple[str, ...]) -> str:
    """Mask partial secrets next to an ellipsis, where DuckDB and pandas truncate text."""
    candidates = [
        secret
        for secret in registered
        if secret[:_MIN_SUBSTRING_LENGTH] in text or secret[-_MIN_SUBSTRING_LENGTH:] in text
    ]
    fragments = text.split(_ELLIPSIS)
    for index, fragment in enumerate(fragments if candidates else ()):
        if index > 0 and (size := max(_measure_overlap(secret, fragment) for secret in candidates)):
            fragment = MASK + fragment[size:]
        if index < len(fragments) - 1 and (
            size := max(_measure_overlap(fragment, secret) for secret in candidates)
        ):
            fragment = fragment[:-size] + MASK
        fragments[index] = fragment
    return _ELLIPSIS.join(fragments)


def _measure_overlap(left: str, right: str) -> int:
    """Return the length of the longest suffix of `left` that starts `right`, or 0 if short."""
    left, start = left[-len(right) :], -1
    while (
        len(right) >= _MIN_SUBSTRING_LENGTH
        and (start := left.find(right[:_MIN_SUBSTRING_LENGTH], start + 1)) >= 0
    ):
        if right.startswith(left[start:]):
            return len(left) - start
    return 0
