import math

import pytest
from scipy import stats

from clash_core.stats.student_t import compute_t_quantile


@pytest.mark.parametrize("level", [0.8, 0.975, 0.9995])
def test_t_quantile_whole_degrees_of_freedom_equals_scipy(level):
    degrees = [*range(1, 62), 149, 598, 599, 20_000]
    quantiles = [compute_t_quantile(level, count) for count in degrees]
    assert quantiles == pytest.approx(stats.t.ppf(level, degrees), rel=1e-9)


@pytest.mark.parametrize("degrees_of_freedom", [0, -1])
def test_t_quantile_without_degrees_of_freedom_is_nan(degrees_of_freedom):
    assert math.isnan(compute_t_quantile(0.975, degrees_of_freedom))
