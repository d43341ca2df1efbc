"""One file for each agent that can attempt an eval."""
