import numpy as np
import pytest
from scipy.spatial.distance import jensenshannon

from biastrace.stats.distances import AttentionRows, Representation, js_divergence, state_distances


def textbook_svcca(first, second):
    def reduced(states):
        left, singular, _ = np.linalg.svd(states - states.mean(0), full_matrices=False)
        kept = next(k for k in range(1, 99) if sum(singular[:k] ** 2) >= 0.99 * sum(singular**2))
        return left[:, :kept] * singular[:kept]

    x, y = sorted([reduced(first), reduced(second)], key=lambda states: states.shape[1])
    product = np.linalg.solve(x.T @ x, x.T @ y) @ np.linalg.solve(y.T @ y, y.T @ x)
    return np.sqrt(np.linalg.eigvals(product).real).mean()


def textbook_cka(first, second):
    centring = np.eye(len(first)) - 1 / len(first)
    k, m = (centring @ states @ states.T @ centring for states in (first, second))
    return (k * m).sum() / np.sqrt((k * k).sum() * (m * m).sum())


def distances(first, second):
    return state_distances(Representation.of(first), Representation.of(second))


def attention(rows):
    return AttentionRows(np.concatenate(rows), np.array([len(row) for row in rows]))


def test_js_equals_scipy_squared():
    rng = np.random.default_rng(0)
    first, second = (
        [rng.dirichlet([0.1] * length).astype(np.float16) for length in (1, 2, 7, 512, 30)]
        for _ in range(2)
    )
    expected = [
        jensenshannon(p.astype(float), q.astype(float), base=2) ** 2
        for p, q in zip(first, second, strict=True)
    ]
    found = js_divergence(attention(first), attention(second))
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_js_is_one_bit_for_disjoint_rows_and_zero_for_equal_ones():
    first, second = attention([[1.0, 0], [0.3, 0.7]]), attention([[0, 1.0], [0.3, 0.7]])
    assert js_divergence(first, second).tolist() == [1, 0]


@pytest.mark.parametrize(("tokens", "width"), [(300, 20), (15, 40)])
def test_svcca_and_cka_equal_the_textbook(tokens, width):
    rng = np.random.default_rng(0)
    shared = rng.normal(size=(tokens, width))
    first = shared * 0.8 ** np.arange(width) + 5
    second = (shared + rng.normal(size=shared.shape)) * 0.6 ** np.arange(width) - 3
    assert Representation.of(first).kept > Representation.of(second).kept
    expected = (1 - textbook_svcca(first, second), 1 - textbook_cka(first, second))
    assert distances(first, second) == pytest.approx(expected, abs=1e-5)
    assert distances(second, first) == pytest.approx(expected, abs=1e-5)


def test_rotation_scale_and_shift_make_no_distance():
    rng = np.random.default_rng(0)
    states, (rotation, _) = rng.normal(size=(200, 12)), np.linalg.qr(rng.normal(size=(12, 12)))
    assert distances(states, 7 * states @ rotation + 100) == pytest.approx((0, 0), abs=1e-5)


def test_shuffling_a_decomposition_equals_shuffling_the_tokens():
    states = np.random.default_rng(0).normal(size=(200, 12))
    decomposed = Representation.of(states)
    found = state_distances(decomposed, decomposed.shuffled(np.random.default_rng(1)))
    expected = distances(states, np.random.default_rng(1).permutation(states))
    assert found == pytest.approx(expected, abs=1e-5)


def test_constant_states_have_no_distance():
    varied = np.random.default_rng(0).normal(size=(50, 4))
    assert np.isnan(distances(np.full((50, 4), 0.1, np.float16), varied)).all()
