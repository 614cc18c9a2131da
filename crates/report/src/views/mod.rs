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
