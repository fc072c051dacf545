"""The families of distributions that `svi()` fits to a posterior."""

from sbi_core.samplers.guides.coupling import flow
from sbi_core.samplers.guides.encoder import amortised
from sbi_core.samplers.guides.normal import diagonal, full_rank, low_rank, point
from sbi_core.samplers.guides.written import hand_written

__all__ = ["amortised", "diagonal", "flow", "full_rank", "hand_written", "low_rank", "point"]
