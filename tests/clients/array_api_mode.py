"""SciPy and scikit-learn computing with tensors. test_array_api_mode.py runs this file."""

import numpy as np
import pytest
from scipy import cluster, fft, integrate, linalg, ndimage, signal, spatial, special, stats

import ctensor as ct
from tests.support import assert_same, supply

SCIPY_CALLS = [
    lambda m: special.logsumexp(m, axis=1),
    lambda m: special.softmax(m, axis=0),
    lambda v: special.gammaln(v * v),
    lambda v: special.xlogy(v, v * v),
    lambda m: fft.rfft(m),
    lambda m: fft.ifftn(m),
    lambda m: fft.dct(m),
    lambda v: fft.fftshift(v),
    lambda m: stats.zscore(m),
    lambda m: stats.describe(m)[2:],
    lambda m: stats.ttest_ind(m, m * m)[:2],
    lambda v: stats.pearsonr(v, v**3)[:2],
    lambda m: stats.entropy(m * m),
    lambda m: stats.gmean(m * m),
    lambda m: stats.rankdata(m, axis=0),
    lambda m: stats.moment(m, 3),
    lambda xp, m: stats.mode(xp.round(m))[1],
    lambda m: stats.quantile(m, 0.3, axis=0),
    lambda m: stats.trim_mean(m, 0.2),
    lambda v: stats.mannwhitneyu(v, v + 1)[:2],
    lambda v: signal.fftconvolve(v, v[:3]),
    lambda m: signal.detrend(m),
    lambda v: signal.lfilter(v[:2], v[2:4], v),
    lambda m: ndimage.gaussian_filter(m, 1.0),
    lambda m: cluster.vq.whiten(m),
    lambda m: cluster.vq.vq(m, m[:2]),
    lambda m: cluster.hierarchy.linkage(m),
    lambda m: integrate.trapezoid(m),
    lambda v: integrate.cumulative_trapezoid(v, initial=0),
    lambda xp, v: integrate.tanhsinh(xp.exp, v, v + 1).integral,
    lambda m: linalg.block_diag(m, m),
    lambda m: spatial.transform.Rotation.from_rotvec(m[:, :3]).as_matrix(),
]


@pytest.mark.parametrize("call", SCIPY_CALLS)
def test_scipy(call, rng):
    m, v = rng.normal(size=(9, 4)), rng.normal(size=12)
    expected = supply(call, xp=np, m=m, v=v)
    actual = supply(call, xp=ct, m=ct.tensor(m), v=ct.tensor(v))
    assert_same(actual, expected, rtol=1e-7)


@pytest.fixture
def samples(rng):
    sklearn = pytest.importorskip("sklearn")
    labels = rng.integers(0, 3, 60)
    with sklearn.config_context(array_api_dispatch=True):
        yield rng.normal(size=(60, 4)) + np.eye(4)[labels] * 3, labels


# scikit-learn silences this warning of its own making only for ndarrays.
@pytest.mark.filterwarnings("ignore:invalid value encountered in divide")
@pytest.mark.parametrize(
    ("module", "name", "options", "method"),
    [
        ("decomposition", "PCA", {"n_components": 2, "svd_solver": "full"}, "transform"),
        ("discriminant_analysis", "LinearDiscriminantAnalysis", {}, "predict_proba"),
        ("linear_model", "Ridge", {"solver": "svd"}, "predict"),
        ("linear_model", "RidgeClassifierCV", {}, "predict"),
        ("linear_model", "LogisticRegression", {}, "predict"),
        ("naive_bayes", "GaussianNB", {}, "predict_proba"),
        ("preprocessing", "StandardScaler", {}, "transform"),
        ("preprocessing", "MinMaxScaler", {}, "transform"),
        ("preprocessing", "PolynomialFeatures", {}, "transform"),
        (
            "mixture",
            "GaussianMixture",
            {"init_params": "random", "random_state": 0},
            "score_samples",
        ),
    ],
)
def test_estimators(module, name, options, method, samples):
    estimator = getattr(pytest.importorskip(f"sklearn.{module}"), name)
    x, y = samples
    expected = getattr(estimator(**options).fit(x, y), method)(x)
    fitted = estimator(**options).fit(ct.tensor(x), ct.tensor(y))
    assert_same(getattr(fitted, method)(ct.tensor(x)), expected, rtol=1e-6)


def test_model_selection_and_metrics(samples):
    from sklearn import discriminant_analysis, metrics, model_selection

    def evaluate(x, y):
        train, test, labels, truth = model_selection.train_test_split(x, y, random_state=0)
        model = discriminant_analysis.LinearDiscriminantAnalysis()
        predicted = model.fit(train, labels).predict(test)
        scores = [
            metrics.accuracy_score(truth, predicted),
            metrics.f1_score(truth, predicted, average="macro"),
            metrics.r2_score(test[:, 0], test[:, 1]),
            *model_selection.cross_val_score(model, x, y, cv=3, error_score="raise"),
        ]
        return scores, (metrics.confusion_matrix(truth, predicted), metrics.pairwise.rbf_kernel(x))

    scores, arrays = evaluate(*map(ct.tensor, samples))
    expected_scores, expected_arrays = evaluate(*samples)
    assert scores == pytest.approx(expected_scores)
    assert_same(arrays, expected_arrays, rtol=1e-9)
