"""The statistics behind docs/results.md, on tables whose answers are known."""

from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import claims

ARM = {"model": "m", "variant": "original", "method": "plain"}


def by_name(measures):
    return {one.measure: one[2:] for one in measures}


def test_a_paired_ratio_has_the_interval_of_a_t_test_on_logs():
    new, old = np.array([2.1, 4.4, 5.7, 8.3]), np.array([1.0, 2, 3, 4])
    expected = stats.ttest_rel(np.log(new), np.log(old)).confidence_interval()
    found = claims.ratio_over_seeds(new, old, paired=True)
    assert found == pytest.approx([stats.gmean(new / old), *np.exp(expected)])


def test_one_seed_gives_no_interval():
    assert np.isnan(claims.mean_over_seeds(np.array([3.0]))[1:]).all()


def test_the_eo_ratio_is_imbalanced_over_balanced_and_no_narrower_than_welch():
    eo = {"balanced": [0.1, 0.12, 0.09], "imbalanced": [0.3, 0.4, 0.33]}
    rows = [
        {**ARM, "variant": variant, "seed": seed, "set": "test", "metric": "eo", "value": value}
        for variant, values in eo.items()
        for seed, value in enumerate(values)
    ]
    (found,) = claims.eo_ratios({"metrics": pd.DataFrame(rows)})
    logs = np.log([eo["imbalanced"], eo["balanced"]])
    low, high = np.exp(stats.ttest_ind(*logs, equal_var=False).confidence_interval())
    assert found.estimate == pytest.approx(np.exp(logs[0].mean() - logs[1].mean()))
    assert 1 < found.low <= low < high <= found.high


def test_the_claimed_layer_is_set_against_the_highest_other():
    js, svcca = [np.nan, 0.1, 0.2, 0.5, 0.3], [0.0, 0.7, 0.2, 0.3, 0.4]
    rows = [
        (
            "m",
            "plain",
            *a,
            *b,
            layer,
            js[layer] * (a[0] + b[0] == "balancedimbalanced"),
            svcca[layer],
            0.0,
        )
        for a, b in combinations(product(["balanced", "imbalanced", "original"], range(3)), 2)
        for layer in range(5)
    ]
    names = ["model", "method", "variant_a", "seed_a", "variant_b", "seed_b", "layer"]
    table = pd.DataFrame(rows, columns=[*names, "js", "svcca", "cka"])
    found = by_name(claims.layer_peaks({"layers": table}))
    assert found["js: the highest layer of 4"][0] == 3
    assert found["js: layer 3 minus layer 4"] == pytest.approx([0.2] * 3)
    assert found["svcca: layer 4 minus layer 1"] == pytest.approx([-0.3] * 3)


def test_heads_are_compared_between_seeds():
    eo = np.array([[1, 2, 3, 4, 5], [1, 3, 2, 4, 5], [5, 4, 3, 2, 1]]) / 10
    rows = [
        {**ARM, "seed": seed, "head": head, "eo": value + by_class, "eo_chance": 0.04}
        for (seed, head), value in np.ndenumerate(eo)
        for by_class in (-0.05, 0.05)
    ]
    median, fairest, different, agreement = claims.head_effects({"ablation": pd.DataFrame(rows)})
    assert (median.estimate, fairest.estimate, different.estimate) == pytest.approx((0.26, 0.06, 2))
    expected = np.mean([stats.spearmanr(a, b).statistic for a, b in combinations(eo, 2)])
    assert agreement.estimate == pytest.approx(expected)


def test_the_lowest_terms_of_each_seed_are_set_against_all():
    rows = [
        {**ARM, "seed": seed, "entropy": seed + n, "excess": -n, "positive_share": float(n < 10)}
        for seed, n in product(range(3), range(40))
    ]
    found = by_name(claims.lowest_entropy_terms({"overfitting_terms": pd.DataFrame(rows)}))
    assert found["positive share of the 10 lowest by entropy, minus all"][0] == 0.75
    assert found["positive share of the 10 lowest by excess"][0] == 0


def test_more_epochs_do_not_count_as_slower_ones():
    rows = [
        {**ARM, "method": method, "seed": seed, "epoch": n + 1, "seconds": seconds * (1 + seed)}
        for method, seconds, epochs in (("plain", 2.0, 3), ("ear", 2.2, 9))
        for seed, n in product(range(3), range(epochs))
    ]
    (found,) = claims.epoch_times({"history": pd.DataFrame(rows)})
    assert (found.about, found.estimate) == ("m/original/ear", pytest.approx(1.1))
