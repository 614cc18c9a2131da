//! Distributions in log space, corrections and power analysis.
