"""Skills: finding them, and reading their evals.json and trigger sets as evals."""
