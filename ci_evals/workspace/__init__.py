"""The workspace that an agent starts in: its layers and installs, and the patch that it leaves."""
