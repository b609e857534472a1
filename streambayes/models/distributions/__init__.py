"""Vectorised distributions, from which records are summarised."""
