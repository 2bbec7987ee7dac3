"""The base class of every error that is reported to the user."""


class CloningError(Exception):
    """Invalid input or an unusable environment. The message is one line with the cause and, if known, the fix."""
