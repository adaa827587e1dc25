"""The state that all readers share during one load."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from seeknal_dagster.common.errors import DiagnosticCollector
from seeknal_dagster.formats.files import ProjectFiles
from seeknal_dagster.graph.nodes import Input
from seeknal_dagster.graph.project import Profile, Settings

if TYPE_CHECKING:
    from seeknal_dagster.formats.python.modules import ModuleLoader


@dataclass
class LoadContext:
    """The files, settings and diagnostics of the project that is being loaded."""

    files: ProjectFiles
    diagnostics: DiagnosticCollector
    settings: Settings
    profile: Profile
    common: Mapping[str, str]
    invalid_node_ids: set[str] = field(default_factory=set)
    """The ids of nodes that failed to load. A ref to one of them causes no further error."""

    required_refs: list[Input] = field(default_factory=list)
    """Refs that must exist although no node reads them."""

    @property
    def root(self) -> Path:
        return self.files.root

    @cached_property
    def modules(self) -> "ModuleLoader":
        from seeknal_dagster.formats.python.modules import ModuleLoader

        return ModuleLoader(self.files)
