"""Eval loaders, and the project that they make up."""
