//! One module for each job's result.
mod attack;
mod calibrate;
mod convert;
mod evaluate;
mod info;
mod learn;
mod plan;
mod simulate;
