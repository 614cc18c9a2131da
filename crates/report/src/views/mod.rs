//! One module for each job's result.
mod attack;
mod convert;
mod evaluate;
mod info;
mod simulate;
