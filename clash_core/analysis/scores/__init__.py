"""Per-run scores, and how policies change them."""
