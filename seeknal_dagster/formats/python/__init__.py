"""Static analysis of a project's Python files: imports, constants, headers and purity."""
