"""The SQL front end: tokens, scopes, table references, quoting and data types."""
