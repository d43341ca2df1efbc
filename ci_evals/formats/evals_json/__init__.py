"""A skill's evals.json and trigger sets, as evals."""
