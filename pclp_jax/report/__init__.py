"""report.html: one file that opens offline."""

from pclp_jax.report.findings import Findings
from pclp_jax.report.page import in_brief, write

__all__ = ["Findings", "in_brief", "write"]
