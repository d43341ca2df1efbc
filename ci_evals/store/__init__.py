"""Stored trials: in a folder, in bundles and on a results branch."""
