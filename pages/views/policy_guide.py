"""The key figures of a policy, and the side-by-side comparison of the three main policies."""

import streamlit as st

from clash_core.analysis.published import policy_guide
from clash_core.reference.benchmark import get_named_policy
from clash_core.reference.release import Release
from clash_core.scoring.policy import Policy
from clash_core.scoring.policy_names import MAIN_POLICIES, POLICIES
from pages.components import templates
from pages.state import caveats, links


def render_key_figures(release: Release, policy: Policy) -> None:
    """Render a row of cards with the effect of `policy` on the checks, and on the models of `release`."""
    st.html(templates.KEY_FIGURES.render(figures=policy_guide.build_key_figures(release, policy)))


def render_policy_comparison(selected: Policy) -> None:
    """Render a column for each of `MAIN_POLICIES`, with its effect on two example checks, and highlight `selected`."""
    examples = [
        (example, links.Link(links.build_round_url(links.RoundTarget(example.check[0])), "Example"))
        for example in policy_guide.find_example_checks()
    ]
    policies = [get_named_policy(name) for name in MAIN_POLICIES]
    caveats.mark_displayed(policy.summary for policy in policies)
    descriptions = {name: POLICIES[name].description for name in MAIN_POLICIES}
    if selected.name in descriptions:  # the toolbar has its whole description, with any caveat after the first sentence
        descriptions[selected.name] = descriptions[selected.name].partition(". ")[0]
    st.html(
        templates.POLICY_COMPARISON.render(
            policies=policies, descriptions=descriptions, selected_name=selected.name, examples=examples
        )
    )
