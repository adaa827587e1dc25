"""Excel and ODS workbooks, converted to CSV for reading."""
