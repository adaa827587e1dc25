"""Package requirements in a node's YAML."""

from typing import Annotated

from packaging.requirements import InvalidRequirement
from pydantic import AfterValidator

from seeknal_dagster.formats.config.field_types import TextList
from seeknal_dagster.formats.python.scripts import get_package_name


def is_requirement(text: str) -> bool:
    """Return whether `text` is a valid PEP 508 requirement."""
    try:
        get_package_name(text)
    except InvalidRequirement:
        return False
    return True


def index_requirements(requirements: tuple[str, ...]) -> dict[str, str]:
    """Return the valid entries of `requirements` by canonical package name."""
    return {get_package_name(text): text for text in requirements if is_requirement(text)}


def _validate_requirements(texts: list[str]) -> list[str]:
    for text in texts:
        if not is_requirement(text):
            raise ValueError(f"'{text}' does not name a package. Write it as h3 or h3>=4")
    return texts


RequirementList = Annotated[TextList, AfterValidator(_validate_requirements)]
