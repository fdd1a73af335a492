"""The conflict categories topic."""

import clash_core
from clash_core.reference.benchmark import get_v8_corpus


def test_residual_test_with_one_domain_is_skipped_for_too_few_domains():
    """The table "residual_test" tests whether runs differ in their category Pass Rates minus their overall ones."""
    corpus = get_v8_corpus()
    task_ids = list(corpus.task_id[corpus.domain == corpus.domain[0]])
    tests = clash_core.analyze("categories", table="residual_test", rounds=task_ids)
    assert tests.empty
    assert "domains" in tests.attrs["answer"]
    assert "domains" in tests.attrs["notes"][0]
