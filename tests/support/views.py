"""The relative URL of every dashboard view."""

from clash_core.analysis.topics import TOPICS

R02 = "conflict_vlm_access_request_approval_v01_r02"
CHARTS = [
    "",
    "audit?audit_view=counts",
    "plan",
    "score",
    "score?score_view=intervals",
    "score?repeats=average",
    "compare",
    "compare?repeats=average",
    "compare?compare_view=pairs",
    "rounds?rounds_view=map",
    "rounds?rounds_view=suspects",
    *(f"diagnose?topic={topic}" for topic in TOPICS if topic not in ("cost", "behaviors")),
]
TABLES = [
    *(f"audit?audit_view={view}" for view in ("checks", "sets", "unwinnable")),
    *(f"score?score_view={view}" for view in ("flips", "standing", "rerun", "runs", "share")),
    "compare?compare_view=pair",
    "compare?compare_view=paper",
    "diagnose?topic=cost",
    "diagnose?topic=behaviors",
    f"rounds?round={R02}",
    *(f"rounds?rounds_view={view}" for view in ("list", "what_if", "cases", "tasks")),
    *("review", "review?corpus=v8&pool=examined", "review?review_view=verdicts"),
]
