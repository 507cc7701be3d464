import numpy as np
import pytest
from scipy import stats

from mi_prob.study.redrawing import fitted_spreads
from mi_prob.study.selection import select_terms


def centred(values):
    return values - values.mean(axis=0)


@pytest.mark.parametrize("width", [1, 4])
def test_a_term_is_taken_when_its_f_test_passes_the_level(width):
    rng = np.random.default_rng(0)
    codes = np.arange(40) % max(width, 2)
    y = rng.normal(size=40) + codes / 3
    term = 1.0 * (codes[:, None] == np.arange(width))
    p_value = stats.f_oneway(*(y[codes == code] for code in set(codes))).pvalue
    taken = [len(select_terms([term], [centred(y[:, None])], centred, 39, p_value * by)) for by in (0.999, 1.001)]
    assert taken == [0, 1]


def test_either_response_chooses_terms():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(60, 5))
    terms = np.hsplit(table, 5)
    responses = [centred(weight * terms[k] + rng.normal(size=(60, 1))) for k, weight in ((3, 5), (1, 2))]
    assert np.array_equal(np.hstack(select_terms(terms, responses, centred, 59)), table[:, [3, 1]])


def test_spreads_follow_a_covariate():
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(2000, 2))
    truth = np.exp(0.7 * numbers[:, 0])
    residuals = (truth * rng.normal(size=2000))[:, None]
    assert np.std(np.log(fitted_spreads(residuals, np.zeros(2000), numbers, np.empty((2000, 0))) / truth)) < 0.1
