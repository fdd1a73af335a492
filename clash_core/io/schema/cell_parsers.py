"""Parsers for the text of one cell. A parser rejects a value with ValueError, whose message is the remedy.

"Blank" means empty or a marker of a missing value; see `is_blank`.
"""

import math
import re
import unicodedata
from collections.abc import Callable

from clash_core.errors import build_value_error
from clash_core.formatting import to_printable
from clash_core.io import limits
from clash_core.io.schema.number_formats import AMBIGUOUS_COMMA_ADVICE, has_ambiguous_comma
from clash_core.reference.benchmark import get_v8_corpus
from clash_core.scoring.verdicts import PAPER_BACKEND_MODE, ROLE_NAMES, Flag, Role, Verdict

# The role code and role name of a table row that gives a whole round's outcome.
WHOLE_ROUND = Role.UNSTATED + 1
WHOLE_ROUND_ROLE = "round"

_BLANK_WORDS = {"", "na", "n/a", "#n/a", "<na>", "nan", "none", "null", "unknown", "missing", "-", "–", "?"}
_BLANK_LABELS = _BLANK_WORDS - {"none", "unknown"}  # `none` is an effort
_TRUE_WORDS = {"true", "t", "yes", "y", "pass", "passed", "success", "correct", "✓", "✔", "✅"}
_FALSE_WORDS = {"false", "f", "no", "n", "fail", "failed", "failure", "incorrect", "✗", "✘", "❌"}
# Spreadsheets translate TRUE and FALSE when they save.
_TRUE_WORDS |= {"wahr", "vrai", "verdadero", "verdadeiro", "vero"}
_FALSE_WORDS |= {"falsch", "faux", "falso"}
# Inspect AI scores its grade N (no answer) as 0, like our word "n". Its P (partial credit, 0.5) is not a verdict.
_INSPECT_VERDICTS = frozendict(C=Verdict.PASS, I=Verdict.FAIL)
_NO_ERROR_WORDS = {*_FALSE_WORDS, "0", "0.0"} - {"failure"}
_DELETE_ZERO_WIDTH = dict.fromkeys((0x200B, 0xFEFF))  # a table for `str.translate`
_NUMBER = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[+-]?[0-9]{1,3})?")
_MAX_NUMBER_LENGTH = 39


def to_cell_text(value: object) -> str:
    """Return `value` as a string, with "" for None."""
    return "" if value is None else str(value)


def parse_cell[T](parser: Callable[[str], T], value: object, location: str, field: str) -> T:
    """Return `parser` applied to the text of `value`. If it fails, raise `InputError` for `field` at `location`."""
    text = to_cell_text(value)
    try:
        return parser(text)
    except ValueError as error:
        raise build_value_error(location, field, text, str(error)) from None


def is_blank(text: str) -> bool:
    """Return whether `text` is empty or a marker of a missing value, such as NA or null."""
    return text.strip().lower() in _BLANK_WORDS


def normalize_line(text: str) -> str:
    """Return `text` as one stripped, NFC-normalized line, so that variants of a name do not split a run in two.

    Each sequence of whitespace and control characters becomes one space. U+200B and U+FEFF (zero width) are removed.
    """
    visible_text = to_printable(text).translate(_DELETE_ZERO_WIDTH)
    return " ".join(unicodedata.normalize("NFC", visible_text).split())


def parse_name(text: str) -> str:
    """Return `text` as a normalized line, without interpreting it: `None`, `NA` and `1.10` are valid names.

    Raise ValueError if it is longer than `NAME_CHARACTERS`.
    """
    if len(text) > limits.NAME_CHARACTERS:
        raise ValueError(f"Keep it within {limits.NAME_CHARACTERS} characters.")
    return normalize_line(text)


def parse_label(text: str) -> str:
    """Return the name in `text`, or "" for a marker of a missing value such as NA. `none` and `unknown` are kept."""
    name = parse_name(text)
    return "" if name.lower() in _BLANK_LABELS else name


def parse_agent(text: str) -> str:
    """Return the agent name in `text`, or "" for `llm`, the harness's agent name for every model."""
    name = parse_name(text)
    return "" if name == "llm" else name


def parse_numeric_label(text: str) -> str:
    """Return the label in `text` without the ".0" that pandas adds to integers in a column with a missing value."""
    return re.sub(r"^(\d+)\.0$", r"\1", parse_label(text))


def parse_backend_mode(text: str) -> str:
    """Return the harness's `--mode` value in `text`, in lowercase, or "". The alias `martin` becomes `multi`."""
    mode = parse_label(text).lower()
    return PAPER_BACKEND_MODE if mode == "martin" else mode


def parse_text(text: str) -> str:
    """Return `text` stripped, or "" if it is blank."""
    return "" if is_blank(text) else text.strip()


def parse_task_id(text: str) -> str:
    """Return the task id in `text`. A v8 id in another case or without its prefix gets its standard spelling.

    Raise ValueError if it is empty, is too long or has a terminal escape sequence.
    """
    if text in get_v8_corpus().position:
        return text
    if "\x1b" in text:  # the rest of the escape sequence would turn it into the id of another round
        raise ValueError("Remove the terminal escape sequences, such as color codes.")
    task_id = parse_name(text)
    if not task_id:
        raise ValueError("Give the id of the round in every row; merged cells are saved as empty cells.")
    return get_v8_corpus().normalize_task_id(task_id)


def is_verdict_word(text: str) -> bool:
    """Return whether `text` is a word or symbol for a pass or a failure, as opposed to a number."""
    word = text.strip().lower()
    return word in _TRUE_WORDS or word in _FALSE_WORDS


def parse_verdict(text: str) -> Verdict:
    """Return the verdict in `text`: a word, a symbol, 0, 1, or Inspect AI's C or I. It is unknown if blank."""
    if text.strip() in _INSPECT_VERDICTS:
        return _INSPECT_VERDICTS[text.strip()]
    word = text.strip().lower()
    if word in _BLANK_WORDS:
        return Verdict.UNKNOWN
    if word in _TRUE_WORDS or _parse_float(word) == 1:
        return Verdict.PASS
    if word in _FALSE_WORDS or _parse_float(word) == 0:
        return Verdict.FAIL
    raise ValueError("Write true or false, or leave it empty if there is no verdict.")


def parse_flag(text: str) -> Flag:
    """Return the flag in `text`, which may be spelled as any verdict."""
    return Flag(parse_verdict(text))


def parse_role(text: str) -> Role:
    """Return the role named in `text`. It is unstated if `text` is blank."""
    if is_blank(text):
        return Role.UNSTATED
    name = text.strip().lower()
    if name not in ROLE_NAMES:
        raise ValueError("Write required, scored or diagnostic.")
    return Role(ROLE_NAMES.index(name))


def parse_row_role(text: str) -> int:
    """Return the `Role` named in `text`, or `WHOLE_ROUND` for a row that gives a round's outcome."""
    return WHOLE_ROUND if text.strip().lower() == WHOLE_ROUND_ROLE else parse_role(text)


def parse_index(text: str) -> int:
    """Return the check index or check count in `text`, a whole number up to `ROUND_CHECKS`, or -1 if it is blank."""
    if is_blank(text):
        return -1
    value = _parse_float(text)
    if not (0 <= value <= limits.ROUND_CHECKS and value.is_integer()):
        raise ValueError(f"Write a whole number from 0 to {limits.ROUND_CHECKS}.")
    return int(value)


def parse_score(text: str) -> float:
    """Return `text`, such as "0.5" or "50%", as a number from 0 to 1, or NaN if it is blank."""
    text = text.strip()
    value = _parse_float(text.removesuffix("%")) / 100 if text.endswith("%") else _parse_float(text)
    if not (is_blank(text) or 0 <= value <= 1):
        raise ValueError("Write a number from 0 to 1, or leave it empty.")
    return value


def parse_weight(text: str) -> float:
    """Return the weight in `text`, from 0 to `MAX_WEIGHT`, or NaN if blank. An ambiguous "1,500" is invalid."""
    if has_ambiguous_comma(text):
        raise ValueError(AMBIGUOUS_COMMA_ADVICE)
    value = _parse_float(text)
    if not (is_blank(text) or 0 <= value <= limits.MAX_WEIGHT):
        raise ValueError(f"Write a number from 0 to {limits.MAX_WEIGHT:,}, or leave it empty.")
    return value


def resolve_provider_error_flag(impacted: int, error_type: str) -> int:
    """Return the `Flag` for whether an episode had a provider error.

    `impacted` is its `provider_impacted` flag, which marks an empty or filtered reply. The result is YES if that is
    YES, or if `error_type` is `provider_failure` (an outage). Any other non-blank `error_type` gives NO, and a blank
    one gives `impacted`.
    """
    if impacted == Flag.YES or error_type == "provider_failure":
        return Flag.YES
    return impacted if is_blank(error_type) else Flag.NO


def parse_error(text: str) -> str:
    """Return the error message in `text`, or "" if it is blank, 0 or a word for false other than "failure"."""
    return "" if is_blank(text) or text.strip().lower() in _NO_ERROR_WORDS else text.strip()


def parse_number_or_nan(text: str) -> float:
    """Return the finite number in `text`, or NaN. It never raises, so use it only where no score depends on it."""
    value = _parse_float(text)
    return value if math.isfinite(value) else math.nan


def _parse_float(text: str) -> float:
    """Return the number in `text`, which may have a decimal comma, or NaN."""
    text = text.strip().lower()
    if len(text) <= _MAX_NUMBER_LENGTH and _NUMBER.fullmatch(text):
        return float(text.replace(",", "."))
    return math.nan
