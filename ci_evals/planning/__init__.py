"""What has to run, why, and where."""
