"""The diagnostics and errors that users see. Each has a message, a stable code and an optional location."""

from typing import Self

from clash_core.formatting import quote_value


class Diagnostic(str):
    """A message for the user, with a stable `code` and the `location` that it is about. Logic and tests read the code.

    It is a `str` because JSON output and the notebook functions give warnings and errors as plain messages.
    """

    code: str  # snake_case, such as "missing_column"
    location: str  # a file, "file, line 7" or a run's name; empty if it is about the whole input

    def __new__(cls, code: str, message: str, location: str = "") -> Self:
        diagnostic = super().__new__(cls, message)
        diagnostic.code = code
        diagnostic.location = location
        return diagnostic

    def __reduce__(self) -> tuple[type[Self], tuple[str, str, str]]:
        return type(self), (self.code, self.message, self.location)

    @property
    def message(self) -> str:
        """The text alone, as a plain `str`."""
        return str(self)


class InputError(ValueError):
    """A file, an option or a link cannot be used as given. `code` defaults to that of the exception's class."""

    code = "invalid_input"

    def __init__(self, message: str, code: str = "", location: str = "") -> None:
        super().__init__(message)
        self.code = code or self.code
        self.location = location

    @property
    def diagnostic(self) -> Diagnostic:
        """This error as a record, for a load report or a list of warnings."""
        return Diagnostic(self.code, str(self), self.location)


class LimitError(InputError):
    """The input as a whole exceeds a documented limit, so reading stops."""

    code = "limit_exceeded"


class UnrecognizedFileError(InputError):
    """A file has no supported format. It is an error if the user named the file, and otherwise it is skipped."""

    code = "unrecognized_file"


def build_value_error(location: str, field: str, value: object, advice: str) -> InputError:
    """Return the error for an invalid `value` of `field` at `location`. `advice` says how to correct it."""
    description = "is empty" if value in ("", None) else f"is {quote_value(value)}"
    return InputError(f"{location}: {field} {description}. {advice}", "invalid_value", location)
