"""C2ST by task and method, with one panel for each budget."""

from itertools import cycle

from matplotlib.figure import Figure

from benchmarks import tables


def accuracy(runs, published=None):
    panels = {budget: tables.c2st(rows, published) for budget, rows in runs.groupby("simulations")}
    tasks = [*tables.by_task(runs, "c2st").index, "mean"]
    styles = {
        "best published": {"marker": "|", "color": "black", "s": 220},
        "best published, one round": {"marker": "|", "color": "darkgrey", "s": 90},
    }
    for index, (method, marker) in enumerate(zip(runs["method"].unique(), cycle("osD^vPX"))):
        styles[method] = {"marker": marker, "color": f"C{index}", "alpha": 0.85, "s": 30}

    figure = Figure((3.5 + 3 * len(panels), 2 + 0.3 * len(tasks)), dpi=150, layout="constrained")
    axes = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    handles = {}
    for axis, (budget, table) in zip(axes, panels.items(), strict=True):
        for method, scores in table.reindex(tasks).items():
            handles[method] = axis.scatter(scores, range(len(tasks)), zorder=2, **styles[method])
        axis.set(title=f"{budget:,} simulations", xlabel="C2ST (0.5 is perfect)", xlim=(0.48, 1.01))
        axis.grid(color="0.92")
        axis.spines[["top", "right"]].set_visible(False)
    axes[0].set(yticks=range(len(tasks)), yticklabels=tasks, ylim=(len(tasks) - 0.5, -0.5))
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=3, frameon=False)
    return figure
