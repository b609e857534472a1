"""Checks for your own test suite."""

from streambayes.testing.conformance import assert_same_records, check_model

__all__ = ["assert_same_records", "check_model"]
