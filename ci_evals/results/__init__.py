"""Stored trials as the results of cells: reading, comparing, exporting and publishing them."""
