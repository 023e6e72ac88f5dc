"""The one kind of error that is shown without a traceback."""


class UserError(Exception):
    """Something the user can fix. The message is one line that names the cause and the fix."""

    status = 2  # to exit with
