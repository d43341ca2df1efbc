"""The only way out of a trial's sandbox."""
