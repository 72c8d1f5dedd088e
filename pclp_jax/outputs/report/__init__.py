"""report.html: one file that opens offline."""

from pclp_jax.outputs.report.findings import Findings
from pclp_jax.outputs.report.page import in_brief, write

__all__ = ["Findings", "in_brief", "write"]
