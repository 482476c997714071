"""Polls databases and directories, and submits what is new as files."""
