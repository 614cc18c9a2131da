//! Hypothesis tests for leakage.
