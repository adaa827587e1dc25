"""One module per calling convention of user code, each defining `run_node(job)`."""
