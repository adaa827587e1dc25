"""Infers the packages that a decorated node needs in addition to those in its header."""

import re

from seeknal_dagster.formats.python.modules import Module
from seeknal_dagster.formats.python.scripts import list_imported_libraries, read_script_header

# A file with no header may import these, because Seeknal installs them.
_DEFAULT_PACKAGES = {"dateutil": "python-dateutil", "sklearn": "scikit-learn", "yaml": "pyyaml"} | {
    name: name
    for name in (
        *("duckdb", "httpx", "jinja2", "joblib", "numpy", "openpyxl", "pandas", "pendulum"),
        *("polars", "pydantic", "requests", "scipy", "sqlalchemy"),
    )
}
_PANDAS_USAGE = re.compile(r"\.(df|fetchdf|to_df|to_pandas)\(|\bFeatureFrame\b|import \*")


def infer_packages(module: Module, input_formats: set[str], has_declared_inputs: bool) -> list[str]:
    """Return the sorted names of the packages that `module` uses implicitly.

    Args:
        module: The node's file.
        input_formats: The formats that its `ctx` calls request.
        has_declared_inputs: Whether the decorator lists `inputs`, which default to pandas.
    """
    packages = input_formats & {"pandas", "polars", "duckdb"}
    if re.search(r"\.duckdb\b", module.text):
        packages.add("duckdb")
    if _PANDAS_USAGE.search(module.text) or (has_declared_inputs and not input_formats):
        packages.add("pandas")
    if read_script_header(module) is None:
        libraries = list_imported_libraries(module) & _DEFAULT_PACKAGES.keys()
        packages |= {"pandas", "duckdb", *(_DEFAULT_PACKAGES[name] for name in libraries)}
    return sorted(packages - {"numpy"})
