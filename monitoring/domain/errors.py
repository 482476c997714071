"""The exceptions that report an expected failure to a user."""


class Refusal(Exception):  # noqa: N818
    """Base class of expected failures. Raised itself when the current state forbids an action.

    The message is one line that names the cause and the remedy. It may be displayed, logged and
    sent, so it never contains a patient's value.
    """


class InputError(Refusal):
    """A file, argument or form value is invalid or ambiguous."""


class ConfigurationError(Refusal):
    """The settings, data dictionary, study recipe or environment is invalid."""


class DatabaseError(Refusal):
    """The database is unreachable, locked, damaged, too new or another workspace's."""
