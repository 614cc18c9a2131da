//! Cipher intermediates and leakage models.
