//! One module for each job's result.
mod attack;
mod calibrate;
mod convert;
mod evaluate;
mod info;
mod learn;
mod paper;
mod plan;
mod simulate;

/// Picks one of an attack's curves, with its intervals.
type Curve = fn(&sidelight::attack::Guessing) -> (&[f64], &[[f64; 2]]);
