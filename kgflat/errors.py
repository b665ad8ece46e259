"""The one exception for a user's mistake."""


class KGFlatError(ValueError):
    """Bad input, described in one line. The command line prints it without a traceback."""
