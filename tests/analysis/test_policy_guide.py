"""The key figures of a policy, and the rows of the flagged checks."""

from clash_core.analysis.published import audit, policy_guide
from clash_core.reference.benchmark import build_custom_policy, get_named_policy
from clash_core.reference.release import get_bundled_release


def compute_key_figure_values(policy):
    """Return the texts of the four key figures of `policy`: excluded checks, rounds, top Pass Rate, rank changes."""
    return [figure.value for figure in policy_guide.build_key_figures(get_bundled_release(), policy)]


def test_key_figures_upper_bound_covers_all_flagged_checks():
    excluded_count, round_count, *_ = compute_key_figure_values(get_named_policy("upper_bound"))
    assert excluded_count == "775"
    assert round_count == "419"


def test_key_figures_custom_policy_has_no_published_rates():
    policy = build_custom_policy(["message_over_specified"], (), ())
    excluded_count, _, top_rate, rank_changes = compute_key_figure_values(policy)
    assert excluded_count == "280"
    assert top_rate == "–"
    assert rank_changes == "–"


def test_flagged_message_checks_without_specs_have_distinct_descriptions_within_a_round():
    frame = audit.build_flagged_checks_table(get_named_policy(), audit.AuditFilters(kinds=["message"])).frame
    assert not frame.duplicated(["task_id", "asks"]).any()


def test_flagged_checks_credit_second_auditor_only_where_it_labelled():
    auditors = audit.build_flagged_checks_table(get_named_policy(), audit.AuditFilters()).frame["auditors"]
    assert auditors.str.contains("Opus").all()
    assert (~auditors.str.contains("Gemini")).sum() == 663
