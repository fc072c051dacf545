"""The one result type, with its summaries and export."""
