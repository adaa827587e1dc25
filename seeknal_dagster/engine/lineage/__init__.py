"""Column lineage that needs a request, a runner or a store; `analysis.lineage` does the tracing."""
