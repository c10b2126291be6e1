"""What takes the place of Python in a standalone build: hooks, an arena and text formatting."""
