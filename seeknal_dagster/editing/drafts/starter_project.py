"""The files of a new project, with one runnable source and transform."""

import json
from pathlib import Path

from seeknal_dagster.formats.json_schemas import SCHEMA_DIRECTORY, format_schema_comment
from seeknal_dagster.formats.settings import PROJECT_FILE
from seeknal_dagster.graph.project import STATE_DIRECTORY

_IGNORED_PATTERNS = (f"{STATE_DIRECTORY}/", "target/", ".env", "profiles*.yml", "__pycache__/")

_PROFILES = """\
# Connections, by name. Keep passwords in .env or the environment, and write ${NAME} here.
connections:
  # shop: {type: postgresql, host: localhost, database: shop, user: etl, password: "${SHOP_PW}"}
"""
_ORDERS = """\
id,customer_id,day,amount
1,1,2026-01-05,120
2,2,2026-01-05,80
3,1,2026-01-06,45
4,3,2026-01-07,200
"""
_SOURCE = """\
kind: source
name: orders
source: csv
table: data/orders.csv
"""
_TRANSFORM = """\
kind: transform
name: daily_sales
inputs:
  - ref: source.orders
transform: |
  SELECT day, count(*) AS orders, sum(amount) AS amount
  FROM ref('source.orders')
  GROUP BY day
  ORDER BY day
"""


def render_project_file(root: Path, name: str, description: str | None) -> dict[Path, str]:
    """Return `seeknal_project.yml`, by path."""
    keys = {"name": name, "description": description}
    lines = (
        f"{key}: {json.dumps(text, ensure_ascii=False)}\n" for key, text in keys.items() if text
    )
    return {
        root / PROJECT_FILE: format_schema_comment(f"{SCHEMA_DIRECTORY}/project.json")
        + "".join(lines)
    }


def render_profiles_file(root: Path) -> dict[Path, str]:
    """Return a `profiles.yml` with no connections, by path."""
    return {
        root / "profiles.yml": format_schema_comment(f"{SCHEMA_DIRECTORY}/profiles.json")
        + _PROFILES
    }


def render_sample_files(root: Path) -> dict[Path, str]:
    """Return the example data, source and transform, by path."""
    comment = format_schema_comment(f"../../{SCHEMA_DIRECTORY}/node.json")
    return {
        root / "data" / "orders.csv": _ORDERS,
        root / "seeknal" / "sources" / "orders.yml": comment + _SOURCE,
        root / "seeknal" / "transforms" / "daily_sales.yml": comment + _TRANSFORM,
    }


def render_gitignore(root: Path) -> dict[Path, bytes]:
    """Return `.gitignore` by path, with the missing patterns appended to any existing content."""
    path = root / ".gitignore"
    old = path.read_bytes() if path.exists() else b""
    missing = [line.encode() for line in _IGNORED_PATTERNS if line.encode() not in old.splitlines()]
    separator = b"\n" if old and missing and not old.endswith(b"\n") else b""
    return {path: old + separator + b"".join(line + b"\n" for line in missing)}
