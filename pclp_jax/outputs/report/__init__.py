"""A run's report.html, which is one file that opens offline."""

from pclp_jax.outputs.report.page import in_brief, write
from pclp_jax.outputs.report.summary import RunSummary

__all__ = ["RunSummary", "in_brief", "write"]
