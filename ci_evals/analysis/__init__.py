"""Pure functions of stored trials."""
