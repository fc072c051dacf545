"""Saving fits and posteriors, and loading whatever was saved. See docs/formats.md."""

from sbi_core.archive.loading import load
from sbi_core.archive.saving import save

__all__ = ["load", "save"]
