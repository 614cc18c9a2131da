//! `sidelight._core`, the compiled part of the Python package.
//!
//! Python turns keywords into the command's own flags and arrays into [held](sidelight::traces::Held)
//! files, so a job here is the very job that the command runs. This crate lends the arrays, keeps the
//! interpreter responsive meanwhile, and hands results back.

mod accumulator;
mod array;
mod capture;
mod curves;
mod error;
mod flags;
mod job;
mod lent;
mod models;
mod search;
mod shown;
mod state;
mod statistics;
mod threads;

/// The compiled part of sidelight. Use the names of the package itself.
#[pyo3::pymodule]
mod _core {
    #[pymodule_export]
    use crate::accumulator::Accumulator;
    #[pymodule_export]
    use crate::array::{Array, Held};
    #[pymodule_export]
    use crate::capture::{measure, open, rows_within, simulated};
    #[pymodule_export]
    use crate::flags::flags;
    #[pymodule_export]
    use crate::job::{check, command, run};
    #[pymodule_export]
    use crate::models::{guessing_entropy, intermediates, log2_key_rank, loss_and_gradient, tuning};
    #[pymodule_export]
    use crate::search::{search_finish, search_merge, search_share};
    #[pymodule_export]
    use crate::shown::{Shown, check_not_input, write_text};
    #[pymodule_export]
    use crate::state::{Resources, State};
    #[pymodule_export]
    use crate::statistics::{Cpa, Snr, TTest};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
