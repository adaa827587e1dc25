"""One module per node `kind`, with its config class and any decorator reader."""
