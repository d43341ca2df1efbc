"""The proxy through which a sandbox reaches its model and its allowed hosts, and nothing else."""
