"""The exceptions."""


class Error(ValueError):
    """A job could not run: the data is damaged, or does not fit the request."""


class MissingFileError(Error, FileNotFoundError):
    """A file that was named does not exist."""
