"""The options of every command, with their defaults."""

from dataclasses import dataclass
from pathlib import Path

SIMULATIONS = 10_000
MOST_FOR_CHECKS = 300
FEWEST_FOR_CHECKS = 90
SAMPLERS = ("nuts", "smc", "gibbs", "importance", "nested", "mgvi", "geovi", "svi")


@dataclass(frozen=True)
class Settings:
    """What the command line says. The options are described in docs/driver.md."""

    out: Path
    problem: Path | None = None
    observed: Path | None = None
    seed: int = 0
    simulations: int | None = None
    check: int | None = None
    method: str = "auto"
    rounds: int | None = None
    sampler: str = "auto"
    draws: int | None = None
    extrapolate: bool = False
    workers: int = 1
    scheduler: str | None = None
    timeout: float | None = None
    retries: int = 2
    runs: str | None = None
    edited: bool = False
    simulator_version: str | None = None
    table: list[Path] | None = None
    any_design: bool = False
