"""GitHub Actions and GitHub's API."""
