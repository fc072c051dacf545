"""Progress bars, which show only on a terminal."""

from tqdm import tqdm

from sbi_core.runtime.execution import in_task


def progress(description: str, total: float) -> tqdm:
    """A bar that clears itself. Work nested in a concurrent task shows none."""
    return tqdm(
        desc=description,
        total=total,
        leave=False,
        disable=True if in_task() else None,
        bar_format="{desc:<12} {percentage:3.0f}%|{bar:30}| {elapsed} < {remaining}",
    )
