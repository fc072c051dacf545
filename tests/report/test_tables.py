import csv

import numpy as np

import sbi_core as sc
from sbi_core.report.tables import draws_csv, summary_csv


def test_draws_keep_every_digit_and_have_a_column_per_entry(posterior_of):
    posterior = posterior_of(a=sc.Normal(np.full((1, 2), -1e9), 1), up=lambda a: a[0, 0] > -1e9)
    header, *rows = csv.reader(draws_csv(posterior).splitlines())
    assert header == ["a[0,0]", "a[0,1]", "up"]
    expected = np.column_stack([posterior["a"][:, 0], posterior["up"]])
    np.testing.assert_array_equal(np.array(rows, float), expected)


def test_labels_are_no_formulas_and_numbers_stay_numbers(posterior_of):
    posterior = posterior_of(**{"=1+1": sc.Node(sc.Normal(-5, 1), unit="@SUM(1)")})
    assert draws_csv(posterior).startswith("'=1+1\n-")
    (row,) = csv.DictReader(summary_csv(posterior).splitlines())
    assert (row["name"], row["unit"]) == ("'=1+1", "'@SUM(1)")
    assert float(row["mean"]) == posterior.summary()["mean"].item() < 0
