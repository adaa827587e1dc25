"""Read files and external databases on behalf of source nodes and source templates."""
