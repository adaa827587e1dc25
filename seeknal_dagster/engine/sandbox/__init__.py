"""Run a script with access to its input rows only. `guest/` is the code inside the sandbox."""
