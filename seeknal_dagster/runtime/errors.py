"""Describe a node's exception in terms of the user's code, with a hint for common errors."""

from __future__ import annotations

import re
import traceback
from pathlib import Path
from typing import Any

_RUNTIME_DIRECTORY = str(Path(__file__).parent)
_DISTRIBUTION_BY_MODULE = {
    "PIL": "pillow",
    "bs4": "beautifulsoup4",
    "cv2": "opencv-python-headless",
    "dateutil": "python-dateutil",
    "dotenv": "python-dotenv",
    "psycopg2": "psycopg2-binary",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
}
_NULLABLE_ERROR_PATTERN = (
    r"value of NA is ambiguous|NAType|cannot convert NA to|in condlist: should be boolean"
    r"|Invalid value .* for dtype '?(U?Int\d+|boolean)"
)


class ContractError(ValueError):
    """The node misused the runtime's API. Only the message is shown, without a traceback."""


def describe_failure(error: BaseException, root: Path, file: str) -> dict[str, Any]:
    """Return the message of `error`, and the file and line of its innermost frame under `root`.

    Without such a frame, the position is `file` with no line.
    """
    details = traceback.TracebackException.from_exception(error)
    details.stack[:] = [frame for frame in details.stack if not _is_internal_frame(frame.filename)]
    project_frames = [frame for frame in details.stack if frame.filename.startswith(f"{root}/")]
    if isinstance(error, ContractError):
        message = str(error)
    else:
        message = "".join(details.format_exception_only()).strip()
        if hint := _find_hint(error):
            message += f"\n{hint}"
        if details.stack:
            message += "\n\n" + "".join(details.format()).replace(f'"{root}/', '"').rstrip()
    line = None
    if project_frames:
        frame = project_frames[-1]
        file, line = str(Path(frame.filename).relative_to(root)), frame.lineno
    return {"message": message, "file": file, "line": line}


def _is_internal_frame(filename: str) -> bool:
    return filename.startswith((_RUNTIME_DIRECTORY, "<frozen importlib"))


def _find_hint(error: BaseException) -> str | None:
    if isinstance(error, ModuleNotFoundError) and error.name:
        module = error.name.partition(".")[0]
        if module == "seeknal":
            return "Of Seeknal's modules, a node can import only seeknal.pipeline."
        distribution = _DISTRIBUTION_BY_MODULE.get(module, module)
        return (
            f'Add "{distribution}" to the header at the top of the file:\n'
            f'# /// script\n# dependencies = ["{distribution}"]\n# ///'
        )
    if isinstance(error, SystemExit):
        return "A node must return its table instead of exiting."
    if isinstance(error, MemoryError):
        return "Read inputs lazily with ctx.ref(..., format='duckdb')."
    if re.search(_NULLABLE_ERROR_PATTERN, str(error)):
        return (
            "A nullable column (Int64, boolean), as dtype_backend='numpy_nullable' gives, holds "
            'pd.NA. For floats with NaN, convert it first: frame["name"].astype(float).'
        )
    missing_table = re.search(r'Table with name "?(?:\w+\.)?(\w+)"? does not exist', str(error))
    if missing_table and type(error).__name__ == "CatalogException":
        return (
            "ctx.duckdb finds tables among the local variables of the function that calls it. "
            f'Assign one first: {missing_table[1]} = ctx.ref("kind.name")'
        )
    return None
