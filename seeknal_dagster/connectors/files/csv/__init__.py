"""CSV files: layout detection and strict reading."""
