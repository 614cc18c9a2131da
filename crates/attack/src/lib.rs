//! Distinguishers, templates, guessing entropy and key rank.
