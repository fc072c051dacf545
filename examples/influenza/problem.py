"""Influenza at an English boarding school in 1978, as a stochastic SIR model.

The counts of boys in bed, in in_bed.csv, are from the British Medical Journal, 1978, 1:587.

    sbi-core run problem.py --observed in_bed.csv --simulations 10000 --out results
"""

import numpy as np

import sbi_core as sc

BOYS, DAYS, STEPS_PER_DAY = 763, 14, 4


def outbreak(rng, beta, gamma, noise):
    """One outbreak from one first case: the number of boys counted in bed on each day."""
    susceptible, infected, ill = BOYS - 1, 1, []
    for _ in range(DAYS):
        for _ in range(STEPS_PER_DAY):
            caught = rng.binomial(susceptible, 1 - np.exp(-beta * infected / BOYS / STEPS_PER_DAY))
            recovered = rng.binomial(infected, 1 - np.exp(-gamma / STEPS_PER_DAY))
            susceptible, infected = susceptible - caught, infected + caught - recovered
        ill.append(infected)
    # Negative binomial counts: Poisson, around the number ill with a relative error of `noise`.
    return rng.poisson(np.array(ill) * rng.gamma(noise**-2, noise**2, DAYS))


model = sc.Model(
    beta=sc.Node(sc.LogNormal(0.5, 0.5), unit="1/day"),  # The rate of infectious contacts.
    gamma=sc.Node(sc.LogNormal(-0.7, 0.5), unit="1/day"),  # The rate of recovery.
    noise=sc.LogNormal(-1.5, 0.5),
    R0=lambda beta, gamma: beta / gamma,
    in_bed=sc.Node(sc.Simulator(outbreak), unit="boys", coords={"day": range(1, DAYS + 1)}),
)
