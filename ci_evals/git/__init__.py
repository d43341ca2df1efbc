"""File listings and diffs."""
