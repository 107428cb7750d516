"""Schedules and the generators that turn fused groups into kernel IR."""
