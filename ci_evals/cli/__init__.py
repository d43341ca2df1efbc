"""Flags in, output out. A command imports what it needs only when it runs, to keep help quick."""
