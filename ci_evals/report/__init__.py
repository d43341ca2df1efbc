"""Views of plans and results."""
