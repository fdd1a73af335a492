"""Input widgets that change what a page computes: the policy, analysis settings, filters and prices."""
