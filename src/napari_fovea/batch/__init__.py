"""A recipe over many files: cases, resuming, the report, and the cluster."""

from napari_fovea.batch.cases import Case, find_cases
from napari_fovea.batch.running import BatchResult, run_batch

__all__ = ["BatchResult", "Case", "find_cases", "run_batch"]
