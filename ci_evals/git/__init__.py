"""Git: file listings, diffs, remotes, and the clones in the cache."""
