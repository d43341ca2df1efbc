"""One file for each verb. The command line and `ci_evals.api` both call these."""
