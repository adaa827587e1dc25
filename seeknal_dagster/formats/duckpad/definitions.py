"""The models of flow.json, component files and documentation.json."""

from dataclasses import dataclass
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails

from seeknal_dagster.common.errors import Diagnostic, DiagnosticCode, Position, ProjectError
from seeknal_dagster.formats.syntax.documents import Document, format_key_path

Id = Annotated[str, Field(min_length=1)]
FlowModelT = TypeVar("FlowModelT", bound="FlowModel")


class FlowModel(BaseModel):
    """A JSON object. Editors add their own keys, so unknown keys are kept in `model_extra`."""

    model_config = ConfigDict(extra="allow", defer_build=True)


class FlowNode(FlowModel):
    """A node of a flow. Without `template`, `component` or `ref`, it has its own SQL file."""

    id: Id
    template: Id | None = None
    component: Id | None = None
    ref: Id | None = None
    label: str | None = None
    params: dict[str, Any] = {}

    @model_validator(mode="after")
    def _require_single_source(self) -> Self:
        if sum(map(bool, (self.template, self.component, self.ref))) > 1:
            raise ValueError("set only one of `template`, `component` and `ref`")
        return self


class Edge(FlowModel):
    """A connection from an output port to an input port."""

    id: Id
    source: Id
    source_port: Id = Field(alias="sourceHandle")
    target: Id
    target_port: Id = Field(alias="targetHandle")


class BoundaryPort(FlowModel):
    """The inner port that a component exposes as an input or output."""

    node: Id
    port: Id


class ParameterTarget(FlowModel):
    """An inner parameter that receives the value of an exposed parameter."""

    node: Id
    param: Id


class ExposedParameter(FlowModel):
    """A parameter of a component."""

    type: Any = None
    default: Any = None
    targets: list[ParameterTarget] = []


class Documentation(FlowModel):
    """The content of documentation.json, or the `documentation` of a component."""

    project: str = ""
    nodes: dict[str, str] = {}
    """Indexed by instance path."""
    datasets: dict[str, str] = {}
    columns: dict[str, dict[str, str]] = {}
    """This and `datasets` are indexed by `<instance path>:<port>`."""


class Flow(FlowModel):
    """The root flow or a component. Only a component has a boundary."""

    name: str | None = None
    description: str | None = None
    nodes: list[FlowNode]
    edges: list[Edge] = []
    inputs: dict[str, BoundaryPort] = {}
    outputs: dict[str, BoundaryPort] = {}
    parameters: dict[str, ExposedParameter] = {}
    documentation: Documentation | None = None


@dataclass(frozen=True, eq=False)
class FlowDefinition:
    """A flow or component with the document that it was read from."""

    component: str | None
    """Its id, or None for the root flow."""
    flow: Flow
    document: Document

    def get_position(self, *path: str | int) -> Position:
        """Return the position of the key at `path`, or of its nearest existing ancestor."""
        return self.document.get_position(*path)


def read_flow_model(model_class: type[FlowModelT], document: Document) -> FlowModelT:
    """Validate `document` as `model_class`, or raise ProjectError with every error."""
    try:
        return model_class.model_validate(document.data)
    except ValidationError as error:
        diagnostics = (_build_diagnostic(details, document) for details in error.errors())
        raise ProjectError(diagnostics) from None


def _build_diagnostic(details: ErrorDetails, document: Document) -> Diagnostic:
    path = details["loc"]
    key, position = format_key_path(path), document.get_position(*path)
    if details["type"] == "missing":
        hint = f'Add "{path[-1]}" with a value.'
        return Diagnostic(position, f"`{key}` is missing.", hint, code=DiagnosticCode.MISSING_KEY)
    hint = details["msg"].removeprefix("Value error, ").partition(" or instance of")[0]
    hint = hint.replace("Input should", "It should").replace("valid ", "")
    hint = f"{hint[0].upper()}{hint[1:]}."
    return Diagnostic(position, f"`{key}` is not valid.", hint, code=DiagnosticCode.INVALID_VALUE)
