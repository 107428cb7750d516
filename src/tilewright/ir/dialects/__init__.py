"""The four xDSL dialects that a model passes through, and how they are printed, parsed and verified."""
