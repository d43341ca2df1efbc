"""Settings, experiments and keys."""
