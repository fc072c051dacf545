"""The methods that can be raced on a task, and the inputs that each is given."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from benchmarks.process import launch
from benchmarks.tasks import TASKS


@dataclass(frozen=True)
class Method:
    toolkit: str
    estimator: str | None = None
    network: str = "maf"  # read by sbi only
    amortised: bool = True
    rounds: int | None = None

    def launch(self, action, task, simulations, seed, cache, **inputs):
        if self.toolkit != "ours":
            prior = [parameter.tolist() for parameter in TASKS[task].prior]
            inputs |= {"family": TASKS[task].family, "prior": prior}
            if self.amortised:
                inputs["theta"], inputs["x"] = simulate(task, simulations, seed)
        inputs |= {"estimator": self.estimator, "network": self.network, "rounds": self.rounds}
        inputs |= {"task": task, "simulations": simulations, "seed": seed}
        return launch(self.toolkit, action, cache, **inputs)


METHODS = {
    "infer": Method("ours", amortised=False),
    "fit": Method("ours"),
    "npe": Method("ours", "npe"),
    "nle": Method("ours", "nle"),
    "sbi-npe": Method("sbi", "npe"),
    "sbi-npe-nsf": Method("sbi", "npe", "nsf"),
    "sbi-nle": Method("sbi", "nle"),
    "sbi-nle-nsf": Method("sbi", "nle", "nsf"),
    "sbijax-npe": Method("sbijax", "npe"),
    "sbijax-nle": Method("sbijax", "nle"),
    "bayesflow-npe": Method("bayesflow", "npe"),
    **{f"sbi-snle-{n}": Method("sbi", "nle", amortised=False, rounds=n) for n in range(2, 11)},
}


@lru_cache(maxsize=1)
def simulate(task, count, seed):
    """The (theta, x) that our own runner draws from this seed, for the peers to train on."""
    import sbi_core as sc
    from benchmarks import models

    data = sc.simulate(seed, models.sbibm(task), count)
    return np.asarray(data["theta"], float), np.asarray(data["x"], float)
