"""Each module here is a case: a docstring that titles its table, and `run(bench)`."""

import importlib
import pkgutil
from types import ModuleType


def list_cases() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__) if module.name[0] != "_"]


def load_case(name: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{name}")


def get_title(name: str) -> str:
    """Saved results can outlive the case that made them."""
    docstring = load_case(name).__doc__ if name in list_cases() else None
    return (docstring or name).splitlines()[0].rstrip(".")
