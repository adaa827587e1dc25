"""The uv worker processes that run Python nodes, and the transfer of tables to and from them."""
