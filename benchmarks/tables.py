"""The results as Markdown tables. A mean over tasks is shown only when it has every task listed."""

from itertools import chain

import numpy as np
import pandas as pd

from benchmarks import records
from benchmarks.tasks import TASKS

SINGLE_ROUND = ["NLE", "NPE", "NRE", "REJ-ABC"]
RUN = ["task", "simulations", "observation"]


def load(results, name):
    """One row for each record, with nested fields as columns such as `seconds.fit`."""
    return pd.json_normalize(records.read(results / f"{name}.jsonl"))


def scored_runs(results):
    """The accuracy runs that have a C2ST, each with its score on the most folds."""
    runs, scores = load(results, "accuracy"), load(results, "scores")
    if runs.empty or scores.empty:
        return pd.DataFrame()
    return runs.merge(scores.sort_values("folds").drop_duplicates("name", keep="last"))


def by_task(runs, column, statistic="mean"):
    """Tasks down, methods across."""
    table = runs.pivot_table(column, "task", "method", statistic, sort=False)
    return table.loc[[task for task in TASKS if task in table.index]]


def c2st(runs, published=None):
    """C2ST at one budget, beside each task's best published algorithm on the same observations."""
    table = by_task(runs, "c2st")
    if published is not None:
        shared = pd.read_csv(published).merge(runs[RUN].drop_duplicates())
        means = shared.groupby(["task", "algorithm"])["c2st"].mean().unstack()
        table["best published"] = means.min(axis=1)
        table["best published, one round"] = means.filter(SINGLE_ROUND).min(axis=1)
    table.loc["mean"] = table.mean(skipna=False)
    return table.dropna(axis=1, how="all")


def markdown(title, table, style=".4g"):
    def cell(value):
        return "" if pd.isna(value) else format(value, style) if isinstance(value, float) else value

    table = table.reset_index()
    rows = [table.columns, ["---"] * table.shape[1], *table.astype(object).map(cell).to_numpy()]
    return "\n".join([f"### {title}\n", *(f"| {' | '.join(map(str, row))} |" for row in rows)])


def accuracy(results, published=None):
    runs = scored_runs(results)
    for budget, rows in [] if runs.empty else runs.groupby("simulations"):
        yield f"## {budget:,} simulations"
        yield markdown("C2ST (0.5 is perfect)", c2st(rows, published), ".3f")
        first = rows[rows["first"]]
        for title, source, column, statistic, style in [
            ("Coverage of 90% regions", first, "coverage", "mean", ".3f"),
            ("Seconds to fit (all of `infer`)", first, "seconds.fit", "mean", ".1f"),
            ("Seconds to the first 10,000 draws", first, "seconds.sample", "mean", ".2f"),
            ("Smallest ESS of those draws", first, "ess", "mean", ".0f"),
            ("Peak memory in MB", rows, "peak_mb", "max", ".0f"),
        ]:
            if column in source and source[column].notna().any():
                table = by_task(source.astype({column: float}), column, statistic)
                if column == "seconds.fit":
                    table.loc["geometric mean"] = np.exp(np.log(table).mean(skipna=False))
                yield markdown(title, table, style)
        yield markdown("What was scored", _extent(rows))


def _extent(runs):
    """The observations and folds behind each method's figures, so that gaps show."""
    listed = runs.groupby(["method", "task"], sort=False)[["observation", "seed", "folds"]].agg(
        lambda values: ", ".join(map(str, sorted(set(values))))
    )
    counts = listed.groupby(["method", *listed], sort=False).size()
    return counts.to_frame("tasks")


def stopped(results):
    if not (runs := load(results, "stopped")).empty:
        yield "## Unfinished runs"
        yield markdown("Stopped after so many seconds", by_task(runs, "seconds", "max"))


def workflow(results):
    if (runs := load(results, "workflow")).empty:
        return
    table = pd.DataFrame({"wall (s)": runs["wall"]})
    for stage in ("import", "simulate", "fit", "sample"):
        table[f"{stage} (s)"] = runs[f"seconds.{stage}"]
    table[["peak MB", "smallest ESS", "R-hat"]] = runs[["peak_mb", "ess", "rhat"]]
    table["worst mean (sd)"] = runs["mean_error"].map(lambda errors: np.abs(errors).max())
    table["worst sd (%)"] = runs["sd_error"].map(lambda errors: 100 * np.abs(errors).max())
    groups = table.groupby(runs["method"], sort=False)
    digits = dict(zip(table, [1, 1, 1, 1, 1, 0, 0, 3, 3, 1], strict=True))
    table = groups.median().round(digits).assign(repeats=groups.size())
    yield "## A whole workflow"
    yield markdown("Medians over repeats", table, "g")


def calibration(results):
    if (runs := load(results, "calibration")).empty:
        return
    runs = runs.rename(columns={"seconds.calibrate": "seconds"}).set_index("task")
    yield "## Calibration"
    table = runs.filter(["method", "cases", "chains", "seconds", "coverage"])
    yield markdown("1,000 draws for each case, training not counted", table)


def lynx_hare(results):
    for row in records.read(results / "lynx_hare.jsonl"):
        errors = {"mean (Stan's sds)": row["mean_error"], "sd (relative)": row["sd_error"]}
        table = pd.DataFrame(errors, pd.Index(row["parameters"], name="parameter"))
        yield f"## Lynx and hare: {row['simulations']:,} simulations, seed {row['seed']}"
        yield markdown(f"Errors against Stan, after {row['seconds']['fit']:.0f} s", table, "+.3f")


def setting(results):
    rows = [row for path in sorted(results.glob("*.jsonl")) for row in records.read(path)]
    lines = {
        f"- {row['hardware']}; commit {row['commit']}; "
        + ", ".join(f"{name} {version}" for name, version in sorted(row["versions"].items()))
        for row in rows
        if "versions" in row
    }
    yield from ["## Hardware and versions", "\n".join(sorted(lines))] if lines else []


def page(results, published=None):
    sections = [
        section(results) for section in (stopped, workflow, calibration, lynx_hare, setting)
    ]
    return "\n\n".join(chain(accuracy(results, published), *sections)) + "\n"
