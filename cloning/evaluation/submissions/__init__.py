"""Finds each student's model in a directory or an archive."""
