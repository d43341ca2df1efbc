"""Times ci-evals beside Harbor and agent-eval. docs/performance.md has the figures."""
