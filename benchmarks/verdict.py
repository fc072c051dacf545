"""How often `check` fails an exact posterior, and how often it catches a known fault.

The model has three parameters, each seen with noise, and the first with a random sign too. Its
posterior is a mixture of two Gaussians. A fault is put into one parameter only. Every trial has
its own observation, drawn from the model, and the default budget of simulations.
"""

import functools
from collections import Counter

import numpy as np

from benchmarks import records

NOISE = 0.3
FAULTS = {
    "none": {},
    "shifted": {"shift": 0.5},
    "halved": {"width": 0.5},
    "doubled": {"width": 2.0},
    "dropped-mode": {"second_mode": 1e-12},
}


@functools.cache
def model():
    import jax

    import sbi_core as sc

    def measure(key, t):
        sign_key, noise_key = jax.random.split(key)
        signed = t.at[0].multiply(jax.random.rademacher(sign_key, ()))
        return signed + NOISE * jax.random.normal(noise_key, (3,))

    return sc.Model(t=sc.Normal(0, 1, shape=3), y=sc.Simulator(measure))


def closed_form(shift=0.0, width=1.0, second_mode=1.0):
    """An estimator that ignores the simulations and gives the exact posterior, or a faulty one."""
    from jax.tree_util import Partial

    from sbi_core.estimators.estimator import Surrogate
    from sbi_core.model.mixture import Mixture
    from sbi_core.model.target import Target

    def target(space, y):
        sd = NOISE / np.sqrt(1 + NOISE**2)
        means = y / (1 + NOISE**2) * np.array([[1, 1, 1], [-1, 1, 1]]) + [0, shift * sd, 0]
        covariance = np.diag((sd * np.array([1, width, 1])) ** 2)
        mixture = Mixture.of(np.array([1, second_mode]), means, np.stack([covariance] * 2))
        return Target(space, (Partial(_log_ratio, mixture),), Partial(_draw, mixture), True)

    return lambda rng, examples: Surrogate(functools.partial(target, examples.space), [])


def _log_ratio(mixture, space, z):
    return mixture.log_prob(z) - space.log_prior(z)


def _draw(mixture, key):
    from jax import random

    mode_key, noise_key = random.split(key)
    means = mixture.means[random.categorical(mode_key, mixture.log_weights, shape=(1000,))]
    return means + random.normal(noise_key, means.shape) @ mixture.roots[0]


def trial(seed, estimator):
    """The checks that failed."""
    import sbi_core as sc

    observing, simulating, sampling, checking = np.random.default_rng(seed).spawn(4)
    bound = model().given(y=sc.simulate(observing, model(), 1)["y"][0])
    fitted = sc.fit(0, bound, sc.simulate(simulating, bound, 3000), estimator)
    report = sc.check(checking, sc.sample(sampling, fitted, draws=4000))
    return [finding.check for finding in report.findings if finding.status == "failed"]


def run(faults, trials, results):
    path = results / "verdict.jsonl"
    for fault in faults:
        row, estimator = {"fault": fault} | records.provenance(), closed_form(**FAULTS[fault])
        done = {earlier["seed"] for earlier in records.read(path) if earlier["fault"] == fault}
        for seed in sorted(set(range(trials)) - done):
            records.append(path, row | {"seed": seed, "failed": trial(seed, estimator)})
        failed = [row["failed"] for row in records.read(path) if row["fault"] == fault]
        by_check = Counter(name for names in failed for name in names)
        print(f"{fault}: {sum(map(bool, failed))} of {len(failed)} failed; {dict(by_check)}")
