"""Argument parsing and printing: the only package that knows flag names.

Heavy libraries are imported only when a command runs, so that `--help` stays fast.
"""
