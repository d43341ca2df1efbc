"""One file for each command: flags in, one call, output out."""
