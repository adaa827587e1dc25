"""The harness that runs a Python script inside Pyodide."""
