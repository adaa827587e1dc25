"""Link passes, which rewrite or check the list of nodes after every file is read."""
