"""Coding-agent evals for every pull request. The Python API is `ci_evals.api`."""

__version__ = "0.1.0"
