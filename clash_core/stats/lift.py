"""Co-failure lift: how much more likely a check is to fail when another check of its round failed."""

import numpy as np

from clash_core.scoring.arrays import Array, Bounds, divide_or_nan


def compute_lift_terms(required_counts: Array, failed_counts: Array) -> Array:
    """Return each round's four terms of the lift, stacked on a new first axis.

    They are four counts: the ordered pairs of required checks that both failed, the ordered pairs whose first check
    failed, the failed checks and the required checks. For example, 2 failures of 5 give 2, 8, 2 and 5.
    """
    both_failed = failed_counts * (failed_counts - 1)
    first_failed = failed_counts * (required_counts - 1)
    return np.array([both_failed, first_failed, failed_counts, required_counts])


def compute_lift(term_sums: Bounds) -> Bounds:
    """Return P(fail | another check failed) / P(fail), given the sums of `compute_lift_terms` over rounds.

    The first three sums increase with the failures, so each bound takes its numerator and denominators from opposite
    bounds. Both bounds are NaN if the upper one is undefined.
    """

    def compute_bound(numerator_sums: Array, denominator_sums: Array) -> Array:
        """Return the lift with its first term from `numerator_sums`, and the other three from `denominator_sums`."""
        conditional_rate = divide_or_nan(numerator_sums[0], denominator_sums[1])
        base_rate = divide_or_nan(denominator_sums[2], denominator_sums[3])
        return divide_or_nan(conditional_rate, base_rate)

    lift = Bounds(compute_bound(term_sums.low, term_sums.high), compute_bound(term_sums.high, term_sums.low))
    return lift.keep_where(~np.isnan(lift.high))


def compute_peer_contrast(lifts: Array, is_peer: Array) -> Array:
    """Return each peer's lift minus the mean lift of the other peers. Runs are on the first axis of `lifts`.

    The peers are the runs in the mask `is_peer` whose lift is not NaN. Any other run, or a sole peer, gets NaN.
    """
    is_included = (~np.isnan(lifts.T) & is_peer).T
    peer_lifts = np.where(is_included, lifts, np.nan)
    mean_of_others = divide_or_nan(np.nansum(peer_lifts, axis=0) - peer_lifts, is_included.sum(axis=0) - 1)
    return np.asarray(peer_lifts - mean_of_others)


def assign_difficulty_terciles(required_counts: Array, failed_counts: Array) -> Array:
    """Return 0 (easy), 1 or 2 (hard) for each run and round, from the check failure rate of the *other* runs.

    Both arguments are run x round. Tied rounds keep their order, and a round that no other run has ranks as hardest.
    """
    others_failed = failed_counts.sum(axis=0) - failed_counts
    others_required = required_counts.sum(axis=0) - required_counts
    ranks = np.argsort(np.argsort(divide_or_nan(others_failed, others_required), axis=1, kind="stable"), axis=1)
    round_count = required_counts.shape[1]
    return np.digitize(ranks, [round_count // 3, 2 * round_count // 3])
