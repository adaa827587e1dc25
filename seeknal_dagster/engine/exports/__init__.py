"""Write rows to files, tables and URLs outside the store, on behalf of three kinds of caller."""
