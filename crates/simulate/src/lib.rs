//! Seeded synthetic devices with known ground truth.
