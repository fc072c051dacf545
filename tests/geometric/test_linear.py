"""Linear Gaussian models, for which every method is exact."""

import numpy as np
import pytest
from scipy import linalg, stats

import sbi_core as sc

RNG = np.random.default_rng(0)
A, C = 3 * RNG.normal(size=(6, 4)), RNG.normal(size=(2, 4))
NOISE = np.array([[1.0, 0.6], [0.6, 0.5]])
Y, W = RNG.normal(size=6), RNG.normal(size=2)
MISSING = np.arange(6) == 2
MODEL = sc.Model(
    x=sc.Normal(0, 1, shape=3),
    b=sc.Normal(0, 1),
    y=lambda x, b: sc.Normal(A[:, :3] @ x + A[:, 3] * b, 0.5),
    w=lambda x, b: sc.MultivariateNormal(C[:, :3] @ x + C[:, 3] * b, NOISE),
)
BOUND = MODEL.given(y=sc.masked(np.where(MISSING, np.nan, Y)), w=W)

DESIGN, DATA = np.vstack([A[~MISSING], C]), np.append(Y[~MISSING], W)
ALL_NOISE = linalg.block_diag(0.25 * np.eye(5), NOISE)
PRECISION = np.eye(4) + DESIGN.T @ np.linalg.solve(ALL_NOISE, DESIGN)
MEAN = np.linalg.solve(PRECISION, DESIGN.T @ np.linalg.solve(ALL_NOISE, DATA))
LOG_EVIDENCE = stats.multivariate_normal(cov=ALL_NOISE + DESIGN @ DESIGN.T).logpdf(DATA)


def assert_spread(z, precision):
    """Whitened, the draws have unit covariance to within four standard errors."""
    covariance = np.cov((z @ np.linalg.cholesky(precision)).T)
    np.testing.assert_allclose(covariance, np.eye(len(precision)), atol=8 / np.sqrt(len(z)))


@pytest.mark.parametrize("dense", [True, False])
@pytest.mark.parametrize("method", [sc.mgvi, sc.geovi, sc.laplace])
def test_the_posterior_and_evidence_are_exact(method, dense):
    posterior = sc.sample(0, BOUND, method(dense=dense), 10_000)
    np.testing.assert_allclose(posterior.z.mean(0), MEAN, atol=1e-8)
    assert_spread(posterior.z, PRECISION)
    assert posterior.log_evidence == pytest.approx(LOG_EVIDENCE, abs=1e-8)
    assert posterior.details.converged and not posterior.problems


def test_draws_by_iterative_solves_have_the_right_spread():
    posterior = sc.sample(0, BOUND, sc.geovi(dense=False, correct=False), 801)
    assert posterior["x"].shape == (801, 3) and not posterior.problems
    assert_spread(posterior.z, PRECISION)


def test_an_iteration_records_energy_and_residuals():
    record = sc.sample(0, BOUND, sc.mgvi(pairs=2000), 2).details.iterations[-1]
    covariance, seen = np.linalg.inv(PRECISION), A[~MISSING]
    entropy = stats.multivariate_normal(cov=covariance).entropy()
    squares = (Y[~MISSING] - seen @ MEAN) ** 2 + np.diag(seen @ covariance @ seen.T)
    assert record.energy == pytest.approx(entropy - LOG_EVIDENCE, abs=0.15)
    assert record.data_chi2["y"] == pytest.approx(squares.mean() / 0.25, rel=0.05)
    assert record.latent_chi2["b"] == pytest.approx(MEAN[3] ** 2 + covariance[3, 3], rel=0.1)


@pytest.mark.parametrize("dense", [True, False])
def test_a_point_estimate_is_optimised_and_the_rest_sampled_given_it(dense):
    posterior = sc.sample(0, BOUND, sc.geovi(point=["b"], dense=dense), 4000)
    np.testing.assert_allclose(posterior["b"], MEAN[3], atol=1e-8)
    assert_spread(posterior["x"], PRECISION[:3, :3])
    assert posterior.log_evidence is None


def test_schedules_run_to_their_end_and_compile_nothing(compilations):
    sc.sample(0, BOUND, sc.mgvi(dense=False), 2)
    compilations.clear()
    sampler = sc.mgvi(pairs=[1, 1, 1, 3], point=lambda i: ["b"] * (i < 5), dense=False, chunk=512)
    posterior = sc.sample(0, BOUND.given(w=2 * W), sampler, 2)
    assert list(posterior.details.table()["pairs"]) == [1, 1, 1, 3, 3, 3]
    assert posterior.z[:, 3].std() > 0 and not compilations


def test_the_chunk_does_not_change_the_result():
    small, whole = (sc.sample(0, BOUND, sc.mgvi(dense=False, chunk=c), 10) for c in (1, None))
    np.testing.assert_allclose(small.z, whole.z, atol=1e-10)


def test_a_fit_continues_from_an_earlier_one_or_from_values():
    stopped = sc.sample(0, BOUND, sc.mgvi(1, dense=False, correct=False), 2)
    assert "had not come to rest" in stopped.problems[0] and not stopped.details.converged
    for initial in (stopped, {"x": MEAN[:3], "b": MEAN[3]}):
        continued = sc.sample(1, BOUND, sc.mgvi(1, dense=False, correct=False, initial=initial), 2)
        assert continued.details.converged and not continued.problems


def test_an_unconverged_solve_is_never_a_success():
    posterior = sc.sample(0, BOUND, sc.geovi(1, dense=False, correct=False, most_steps=1), 4)
    record = posterior.details.iterations[-1]
    assert record.unsolved and not record.converged and not posterior.details.converged
    assert any("draws did not converge" in problem for problem in posterior.problems)


def test_a_field_too_large_for_a_density_is_a_wiener_filter():
    shape = (48, 48)
    model = sc.Model(
        sky=sc.CorrelatedField(1, -3, cutoff=0.05, shape=shape), d=lambda sky: sc.Normal(sky, 0.3)
    )
    d = np.random.default_rng(0).normal(size=shape)
    power = (0.05**2 + np.add.outer(*[np.fft.fftfreq(48) ** 2] * 2)) ** -1.5
    power /= power.sum() - power[0, 0]
    power[0, 0] = 1
    gain = power / (power + 0.3**2 / d.size)
    posterior = sc.sample(0, model.given(d=d), sc.mgvi(), 100)
    filtered = np.fft.ifft2(gain * np.fft.fft2(d)).real
    np.testing.assert_allclose(posterior["sky"].mean(0), filtered, atol=1e-7)
    assert posterior["sky"].var(0).mean() == pytest.approx(0.3**2 * gain.mean(), rel=0.02)
    assert not posterior.problems and "could not check" in posterior.notes[0]


def test_one_weak_datum_among_many_latents_is_not_lost():
    model = sc.Model(x=sc.Normal(0, 1, shape=20_000), d=lambda x: sc.Normal(x[0], 1))
    draws = sc.sample(0, model.given(d=1.0), sc.mgvi(), 800)["x"][:, 0]
    assert draws.mean() == pytest.approx(0.5) and draws.std() == pytest.approx(0.5**0.5, rel=0.12)


def test_a_scalar_mean_on_an_image_is_an_array_of_zeros():
    def draws(mean):
        model = sc.Model(x=sc.Normal(mean, 1, shape=(2, 3)), d=lambda x: sc.Normal(x, 1))
        return sc.sample(0, model.given(d=np.ones((2, 3))), sc.mgvi(correct=False), 10)["x"]

    np.testing.assert_allclose(draws(0), draws(np.zeros((2, 3))), atol=1e-12)


def test_a_large_model_gets_as_many_draws_as_it_can_afford():
    model = sc.Model(x=sc.Normal(0, 1, shape=20_000), y=lambda x: sc.Normal(x, 1))
    posterior = sc.sample(0, model.given(y=np.ones(20_000)), sc.mgvi())
    assert posterior.draws == 50
    assert posterior["x"].mean() == pytest.approx(0.5)
    assert posterior["x"].var() == pytest.approx(0.5, rel=0.01)
