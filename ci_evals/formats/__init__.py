"""The formats that evals are written in. Each loader gives the same `Eval`."""
