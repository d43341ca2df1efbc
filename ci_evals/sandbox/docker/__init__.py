"""Sandboxes as Docker containers. Nothing mounts a host path, so the engine may be anywhere."""
