"""Matching a batch's rows to stored cases, and planning their revisions."""
