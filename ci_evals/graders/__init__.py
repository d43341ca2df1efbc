"""One file for each way of grading a workspace."""
