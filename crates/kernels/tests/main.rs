//! Every kernel against a naive twin, on every instruction set that the processor has.

mod cuda;
mod sums;
