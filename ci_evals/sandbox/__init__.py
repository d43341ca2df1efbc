"""Places where untrusted commands run."""
