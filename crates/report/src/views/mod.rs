//! One module for each job's result.
