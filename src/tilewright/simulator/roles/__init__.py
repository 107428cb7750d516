"""The state of a block whose warpgroups run apart and wait for each other, as those of sm_90 do."""
