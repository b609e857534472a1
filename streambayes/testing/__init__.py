"""Checks for your own test suite."""

from streambayes.testing.conformance import check_model
from streambayes.testing.records import assert_replay, assert_same_records, replay

__all__ = ["assert_replay", "assert_same_records", "check_model", "replay"]
