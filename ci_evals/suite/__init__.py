"""A project: its evals and variants, their selection, and their fingerprints."""
