"""Software pipelining. `plan` decides everything from plain data; `reading` and `emission` face the IR."""

from tilewright.kernels.pipelining.pipeline_loops import PipelineLoops

__all__ = ["PipelineLoops"]
