"""SciPy and scikit-learn computing with tensors. test_array_api_mode.py runs this file."""

import numpy as np
import pytest
from scipy import cluster, fft, integrate, linalg, ndimage, signal, spatial, special, stats

import ctensor as ct
from tests.math.checks import same

SCIPY_CALLS = [
    "special.logsumexp(m, axis=1)", "special.softmax(m, axis=0)", "special.gammaln(v * v)",
    "special.xlogy(v, v * v)", "fft.rfft(m)", "fft.ifftn(m)", "fft.dct(m)", "fft.fftshift(v)",
    "stats.zscore(m)", "stats.describe(m)[2:]", "stats.ttest_ind(m, m * m)[:2]",
    "stats.pearsonr(v, v**3)[:2]", "stats.entropy(m * m)", "stats.gmean(m * m)",
    "stats.rankdata(m, axis=0)", "stats.moment(m, 3)", "stats.mode(xp.round(m))[1]",
    "stats.quantile(m, 0.3, axis=0)", "stats.trim_mean(m, 0.2)", "stats.mannwhitneyu(v, v + 1)[:2]",
    "signal.fftconvolve(v, v[:3])", "signal.detrend(m)", "signal.lfilter(v[:2], v[2:4], v)",
    "ndimage.gaussian_filter(m, 1.0)", "cluster.vq.whiten(m)", "cluster.vq.vq(m, m[:2])",
    "cluster.hierarchy.linkage(m)", "integrate.trapezoid(m)",
    "integrate.cumulative_trapezoid(v, initial=0)", "integrate.tanhsinh(xp.exp, v, v + 1).integral",
    "linalg.block_diag(m, m)", "spatial.transform.Rotation.from_rotvec(m[:, :3]).as_matrix()",
]  # fmt: skip
SCIPY = {
    module.__name__.removeprefix("scipy."): module
    for module in (cluster, fft, integrate, linalg, ndimage, signal, spatial, special, stats)
}


@pytest.mark.parametrize("source", SCIPY_CALLS)
def test_scipy(source, rng):
    m, v = rng.normal(size=(9, 4)), rng.normal(size=12)
    expected = eval(source, {**SCIPY, "xp": np, "m": m, "v": v})
    actual = eval(source, {**SCIPY, "xp": ct, "m": ct.tensor(m), "v": ct.tensor(v)})
    same(actual, expected, rtol=1e-7)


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
    same(getattr(fitted, method)(ct.tensor(x)), expected, rtol=1e-6)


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
    same(arrays, expected_arrays, rtol=1e-9)
