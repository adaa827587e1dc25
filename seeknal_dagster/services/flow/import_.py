"""Copies a component from another project."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from seeknal_dagster.common.errors import Diagnostic
from seeknal_dagster.editing.flows.importing import ComponentImporter, read_import_source
from seeknal_dagster.editing.flows.transaction import begin_transaction
from seeknal_dagster.editing.inline_secrets import reject_inline_secrets
from seeknal_dagster.formats.loader import find_project_root


@dataclass(frozen=True)
class ComponentImportResult:
    """The copied component, and the errors that still prevent a run."""

    component_id: str
    created_files: list[str]
    errors: list[Diagnostic]


def import_component(
    directory: Path,
    source: Path,
    component_id: str,
    *,
    new_id: str | None = None,
    revision: str | None = None,
    not_secret: Collection[str] = (),
) -> ComponentImportResult:
    """Copy a component, with its templates and nested components, under new ids.

    Args:
        directory: A directory of the project to copy into.
        source: The directory or ZIP file of the other project.
        component_id: The component's id in `source`.
        new_id: Its id in this project. By default, prefixed with the name of `source`.
        revision: The git revision of `source`. By default, its main branch.
        not_secret: `FILE` or `FILE:LINE` locations to exempt from the credential check.

    Raises:
        ProjectError: If the component is invalid or contains a credential.
    """
    root, import_source = find_project_root(directory), read_import_source(source, revision)
    with begin_transaction(root) as transaction:
        importer = ComponentImporter(transaction, import_source)
        new_id = importer.import_component(component_id, new_id)
        reject_inline_secrets(importer.copied_files, not_secret)
        return ComponentImportResult(new_id, sorted(importer.created_files), transaction.commit())
