"""The conversations that ci-evals itself has with a model: the judge's, and the agent `shell`'s."""
