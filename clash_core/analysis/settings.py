"""The settings that decide how runs are scored and compared, with their allowed values and defaults."""

from dataclasses import dataclass, field
from typing import Literal

from clash_core.errors import InputError
from clash_core.formatting import quote_value
from clash_core.reference.benchmark import get_named_policy, get_v8_corpus
from clash_core.scoring.policy import Policy
from clash_core.scoring.scorer import SplitVotes

type Method = Literal["clustered", "paper"]
type Metric = Literal["pass_rate", "mean_score"]
# As "context", the published models are shown but enter no headline, rank or test.
type PublishedMode = Literal["absent", "context", "compared"]

# The descriptions of each method's interval, test and multiplicity correction, in that order.
METHODS: frozendict[Method, tuple[str, str, str]] = frozendict(
    {
        "clustered": ("95% intervals clustered by domain", "paired sign-flip test on domains", "Holm's correction"),
        "paper": ("The paper's method: round-level 95% intervals", "exact McNemar test", "Bonferroni's correction"),
    }
)
METRIC_TITLES: frozendict[Metric, str] = frozendict({"pass_rate": "Pass Rate", "mean_score": "Mean Score"})


@dataclass(frozen=True)
class SettingChoice[T]:
    """A setting as commands, functions and links spell it. The first option of `values_by_option` is the default."""

    key: str
    values_by_option: dict[str, T]

    @property
    def options(self) -> list[str]:
        """The allowed spellings."""
        return list(self.values_by_option)

    @property
    def default(self) -> str:
        """The option that applies if none is given."""
        return self.options[0]

    def parse(self, option: str | None = None) -> T:
        """Return the `AnalysisSettings` value of `option`, or of the default if it is None.

        Raise `InputError` if `option` is not one of `options`.
        """
        if option is None:
            option = self.default
        if option not in self.options:
            raise InputError(f"{self.key} is {quote_value(option)}. Use {' or '.join(self.options)}.", "invalid_option")
        return self.values_by_option[option]


METHOD_CHOICE = SettingChoice[Method]("method", {method: method for method in METHODS})
MISSING_CHOICE = SettingChoice("missing", {"skip": False, "fail": True})
REPEATS_CHOICE = SettingChoice("repeats", {"separate": False, "average": True})
UNWINNABLE_CHOICE = SettingChoice("unwinnable", {"keep": False, "drop": True})
EMPTIED_CHOICE = SettingChoice("emptied", {"keep": False, "drop": True})
# For links only. Commands and functions take a boolean, and omit the published models by default.
PUBLISHED_CHOICE = SettingChoice[PublishedMode]("published", {"context": "context", "yes": "compared", "no": "absent"})


@dataclass(frozen=True)
class AnalysisSettings:
    """Every choice that can change a figure. It is hashable, so it serves as a cache key."""

    policy: Policy = field(default_factory=get_named_policy)
    method: Method = field(default=METHOD_CHOICE.parse())
    published: PublishedMode = "absent"
    rounds: frozenset[str] | None = None  # the task ids to keep; None keeps all
    missing_fail: bool = field(default=MISSING_CHOICE.parse())  # count rounds that a run lacks as failures
    average_repeats: bool = field(default=REPEATS_CHOICE.parse())
    without_unwinnable: bool = field(default=UNWINNABLE_CHOICE.parse())
    without_emptied: bool = field(default=EMPTIED_CHOICE.parse())  # drop v8 rounds left with no required check
    split_votes: SplitVotes = "recorded"  # the verdict of a check on which the judge's votes differ
    prices: tuple[tuple[str, tuple[float, ...]], ...] = ()  # pairs of run id and token prices
    baseline: str = ""  # a group, a run or a path; empty for none

    @property
    def keeps_all_rounds_and_votes(self) -> bool:
        """Whether no filter drops a v8 round and `split_votes` is "recorded", as in upstream's published Pass Rates.

        `without_emptied` is ignored, because every built-in policy leaves a required check in each round.
        """
        includes_v8 = self.rounds is None or self.rounds >= get_v8_corpus().position.keys()
        return includes_v8 and not self.without_unwinnable and self.split_votes == "recorded"
