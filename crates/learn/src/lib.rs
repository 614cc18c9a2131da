//! Losses, networks, training and search.
