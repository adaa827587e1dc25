"""The runner of exposures, which deliver a table to a file, a URL or a database."""

from seeknal_dagster.engine.context import fingerprint_parts
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.context.fingerprints import FingerprintInputs
from seeknal_dagster.engine.context.reasons import RunReason
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.context.results import RunnerResult
from seeknal_dagster.engine.context.runner import Runner
from seeknal_dagster.engine.exports.destinations.addresses import normalize_table_settings
from seeknal_dagster.engine.exports.exposures import files, posts, tables
from seeknal_dagster.engine.exports.files.delivery import check_exported_file
from seeknal_dagster.engine.exports.http.delivery import resolve_http_destination
from seeknal_dagster.graph.tasks import ExposureTask
from seeknal_dagster.storage.commits import Commit

_TABLE_EXPORTERS = {
    "file": files.export_file,
    "api": posts.post_rows,
    "database": tables.export_table,
}


class ExposureRunner(Runner[ExposureTask]):
    """Delivers a node's first input. It has no output table."""

    def get_fingerprint_inputs(self, task: ExposureTask, request: NodeRequest) -> FingerprintInputs:
        """Return the destination, and whether it is redirected."""
        address: object
        if task.delivery == "file":
            address, redirect_path = files.resolve_exposure_file(request).address, None
        elif task.delivery == "database":
            table = tables.resolve_exposure_table(request)
            address = normalize_table_settings(table.settings, table.name)
            redirect_path = table.redirect_path
        else:
            endpoint = resolve_http_destination(request)
            address, redirect_path = endpoint.settings["url"], endpoint.redirect_directory
        parts = {fingerprint_parts.DESTINATION: address}
        if redirect_path:  # the node runs again once it is no longer redirected
            parts[fingerprint_parts.REDIRECTION] = True
        return FingerprintInputs(parts)

    def check_external_output(
        self, task: ExposureTask, request: NodeRequest, previous: Commit
    ) -> RunReason | None:
        """Return a reason to run if the exported file is missing or changed."""
        if task.delivery != "file":
            return None
        location = files.resolve_exposure_file(request)
        return check_exported_file(location, previous, requires_signature=True)

    def compute(self, task: ExposureTask, execution: ExecutionContext) -> RunnerResult:
        """Evaluate the node's checks and then deliver, since a delivery cannot be undone."""
        node, result = execution.node, execution.create_result()
        if node.checks:
            from seeknal_dagster.engine.checks.evaluation import enforce_checks

            enforce_checks(execution, result)
            result.check_results.clear()  # the commit evaluates them again
        if task.delivery == "slack":
            posts.post_slack_message(execution, result)
        elif task.delivery == "webhook":
            edges = (edge for edge in node.inputs if _has_table(execution, edge.ref))
            posts.post_notification(execution, result, next(map(execution.read_input, edges), None))
        else:
            table = execution.read_input(node.inputs[0])
            result.metadata["rows delivered"] = table.row_count
            _TABLE_EXPORTERS[task.delivery](execution, result, table)
        return result


def _has_table(execution: ExecutionContext, ref: str) -> bool:
    output = execution.request.project.graph.outputs.get(ref)
    return output is None or output.port.has_table
