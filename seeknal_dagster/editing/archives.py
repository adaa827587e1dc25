"""Writes and reads a project's definitions as a ZIP file."""

import io
import re
import stat
import unicodedata
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from seeknal_dagster.common.errors import UsageError
from seeknal_dagster.editing.definition_files import FileContents, is_definition
from seeknal_dagster.formats.files import MAX_FILE_BYTES

MAX_ARCHIVE_BYTES = 64 * 1024 * 1024
"""Applies to both the compressed and the uncompressed size."""
MAX_FILE_COUNT = 20_000
MAX_PATH_BYTES = 255

_PROJECT_MARKER = re.compile(r"flow\.json|seeknal_project\.ya?ml|seeknal/.+")
_UNSAFE_PATH = re.compile(r"^/|^[A-Za-z]:|(^|/)\.\.(/|$)|[\x00-\x1f\x7f]")
_IS_ENCRYPTED, _HAS_UTF8_NAME = 0x1, 0x800


@dataclass(frozen=True)
class Archive:
    """The definitions in a ZIP file."""

    files: FileContents
    skipped_names: list[str]
    """The entries that are not definitions."""


def check_sizes(sizes: Mapping[str, int], container: str) -> None:
    """Raise UsageError if `sizes`, in bytes by file, exceed a limit. It names `container`."""
    for name, size in sizes.items():
        if size > MAX_FILE_BYTES:
            raise UsageError(
                f"{name} in {container} exceeds the limit of {MAX_FILE_BYTES >> 20} MiB per file."
            )
    if len(sizes) > MAX_FILE_COUNT:
        raise UsageError(f"{container} has more than the limit of {MAX_FILE_COUNT:,} files.")
    if sum(sizes.values()) > MAX_ARCHIVE_BYTES:
        raise UsageError(
            f"The files in {container} exceed the total limit of {MAX_ARCHIVE_BYTES >> 20} MiB."
        )


def create_archive(files: FileContents) -> bytes:
    """Return `files` as ZIP data. It has no timestamps, so equal files give equal bytes."""
    with ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in sorted(files.items()):
            entry = ZipInfo(name)
            entry.external_attr = (stat.S_IFREG | 0o644) << 16
            archive.writestr(entry, content, ZIP_DEFLATED)
    return buffer.getvalue()


def read_archive(path: Path) -> Archive:
    """Read the definitions in the ZIP file `path`, validating every entry before extracting any.

    Raises:
        UsageError: If the file is missing, corrupt, too large or unsafe, or is not one project.
    """
    if not path.is_file():
        raise UsageError(f"There is no file {path}.")
    if path.stat().st_size > MAX_ARCHIVE_BYTES:
        raise UsageError(f"{path.name} is larger than the limit of {MAX_ARCHIVE_BYTES >> 20} MiB.")
    try:
        with ZipFile(path) as archive:
            entries = _strip_top_directory(_validate_entries(archive, path.name), path.name)
            definitions = {name: entry for name, entry in entries.items() if is_definition(name)}
            check_sizes({name: entry.file_size for name, entry in definitions.items()}, path.name)
            files = {
                name: _read_entry(archive, entry, path.name) for name, entry in definitions.items()
            }
    except (BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OSError) as error:
        raise UsageError(
            f"{path.name} cannot be read as a ZIP file: {error}. Export or download it again."
        ) from None
    return Archive(files, sorted(entries.keys() - files.keys()))


def _validate_entries(archive: ZipFile, container: str) -> dict[str, ZipInfo]:
    if len(archive.infolist()) > MAX_FILE_COUNT:
        raise UsageError(f"{container} has more than the limit of {MAX_FILE_COUNT:,} entries.")
    entries: dict[str, ZipInfo] = {}
    folded: dict[str, str] = {}
    for entry in archive.infolist():
        raw_name = _decode_entry_name(entry)
        if len(raw_name.encode()) > MAX_PATH_BYTES:
            raise _create_entry_error(
                container, raw_name[:60], f"is a path of more than {MAX_PATH_BYTES} bytes"
            )
        if _UNSAFE_PATH.search(raw_name):
            raise _create_entry_error(
                container, raw_name, "is not a relative path inside the archive"
            )
        if stat.S_ISLNK(entry.external_attr >> 16):
            raise _create_entry_error(container, raw_name, "is a symbolic link")
        if not raw_name.endswith("/"):
            name = str(PurePosixPath(raw_name))
            if (key := _fold_name(name)) in folded:
                raise _create_entry_error(container, name, f"would overwrite {folded[key]!r}")
            entries[name], folded[key] = entry, name
    for key, name in folded.items():
        if any(key[: slash.start()] in folded for slash in re.finditer("/", key)):
            raise _create_entry_error(container, name, "is in a directory that is also a file")
    return entries


def _decode_entry_name(entry: ZipInfo) -> str:
    name = entry.orig_filename
    if not entry.flag_bits & _HAS_UTF8_NAME:
        # The zip commands of macOS and Linux write UTF-8 without setting the flag.
        name = name.encode("cp437").decode("utf-8", "replace")
    return name.replace("\\", "/")


def _fold_name(name: str) -> str:
    """Normalize `name` as a case- and normalization-insensitive file system does."""
    return unicodedata.normalize("NFC", name).casefold()


def _strip_top_directory(entries: Mapping[str, ZipInfo], container: str) -> dict[str, ZipInfo]:
    """Key the entries relative to the project root, which may be one directory down."""
    top_names = {
        name.partition("/")[0] for name in entries if not name.startswith((".", "__MACOSX/"))
    }
    for root in [f"{top_names.pop()}/", ""] if len(top_names) == 1 else [""]:
        relative_entries = {
            name[len(root) :]: entry for name, entry in entries.items() if name.startswith(root)
        }
        if any(
            _PROJECT_MARKER.fullmatch(name) and is_definition(name) for name in relative_entries
        ):
            return relative_entries
    raise UsageError(
        f"{container} does not contain one project: flow.json, seeknal_project.yml or seeknal/ "
        "must be at its top level, or in its only directory."
    )


def _read_entry(archive: ZipFile, entry: ZipInfo, container: str) -> bytes:
    if entry.flag_bits & _IS_ENCRYPTED:
        raise _create_entry_error(container, entry.filename, "is encrypted")
    # Python decompresses the other methods without a limit, ignoring the declared size.
    if entry.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
        raise _create_entry_error(
            container, entry.filename, "uses a compression method other than deflate"
        )
    with archive.open(entry) as file:
        return file.read(entry.file_size + 1)


def _create_entry_error(container: str, name: str, cause: str) -> UsageError:
    return UsageError(
        f"{container} is rejected: its entry {name!r} {cause}. "
        "Pack the project again with `seeknal-dagster export`."
    )
