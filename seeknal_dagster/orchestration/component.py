"""A project as a Dagster component, for `dg scaffold defs` and defs.yaml."""

import os
from pathlib import Path

import dagster as dg
from pydantic import BaseModel, Field

from seeknal_dagster.formats.loader import find_project_root
from seeknal_dagster.graph.nodes import Output
from seeknal_dagster.orchestration.definitions import load_definitions


class ScaffoldParams(BaseModel):
    """The options of `dg scaffold defs` for this component."""

    project_path: str = Field(description="The project directory")


class ProjectScaffolder(dg.Scaffolder[ScaffoldParams]):
    """Writes a defs.yaml that refers to an existing project."""

    @classmethod
    def get_scaffold_params(cls) -> type[ScaffoldParams]:
        """Return the model of the scaffold command's options."""
        return ScaffoldParams

    def scaffold(self, request: dg.ScaffoldRequest[ScaffoldParams]) -> None:
        """Write defs.yaml, with the project's path relative to it."""
        root = find_project_root(Path(request.params.project_path))
        dg.scaffold_component(request, {"path": os.path.relpath(root, request.target_path)})


@dg.scaffold_with(ProjectScaffolder)
class SeeknalProjectComponent(dg.Component, dg.Model, dg.Resolvable):
    """Adds a directory of YAML, decorated Python and SQL templates to a code location as assets.

    To customise the assets, override `get_asset_spec` in a subclass.

    Example:
        type: seeknal_dagster.SeeknalProjectComponent
        attributes:
          path: ../../../../pipelines/shop
          key_prefix: shop
    """

    path: str = Field(description="The project directory, relative to defs.yaml")
    key_prefix: str = Field("", description="A prefix for every asset key, such as sales/shop")
    executor: bool = Field(
        True, description="Whether the code location's runs use the threaded executor"
    )
    env: str | None = Field(None, description="An environment with separate stored tables")
    profile: str | None = Field(None, description="Another profiles.yml, relative to defs.yaml")

    def get_asset_spec(self, spec: dg.AssetSpec, output: Output) -> dg.AssetSpec:
        """Return the spec to use for `output`. Edges, checks and schedules follow a changed key."""
        return spec

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        """Load the project. Raises ProjectError if one of its files is invalid."""
        is_customised = type(self).get_asset_spec is not SeeknalProjectComponent.get_asset_spec
        return load_definitions(
            context.path / self.path,
            key_prefix=self.key_prefix,
            executor=self.executor,
            env=self.env,
            profile=None if self.profile is None else context.path / self.profile,
            customise_spec=self.get_asset_spec if is_customised else None,
        )
