"""The `malt` command."""
