"""GitHub Actions, GitHub's API and publishing."""
