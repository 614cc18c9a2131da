//! The resources that a job may use. They never change its result beyond rounding.

mod stop;

pub(crate) use stop::stoppable;
pub use stop::{Stop, Stopped};

/// Where the arithmetic runs.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, serde::Serialize, serde::Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub enum Device {
    /// The processor.
    #[default]
    Cpu,
    /// The first NVIDIA GPU.
    Cuda,
}

impl From<Device> for sidelight_kernels::Processor {
    fn from(device: Device) -> Self {
        match device {
            Device::Cpu => Self::Cpu,
            Device::Cuda => Self::Cuda,
        }
    }
}

/// Receives a job's progress, from any thread.
pub trait Progress: Sync {
    /// A stage of `total` units of work begins.
    fn start(&self, _stage: &str, _total: u64) {}

    /// Some more units are done.
    fn advance(&self, _units: u64) {}

    /// A short line on how the stage is going.
    fn status(&self, _text: &str) {}
}

/// Shows nothing.
impl Progress for () {
    fn advance(&self, _units: u64) {
        Stop::heed_own();
    }
}

/// What a job runs on. Its threads are those of the current `rayon` pool.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// The budget for accumulators and buffers, in bytes.
    pub memory: usize,
    /// Where the arithmetic runs.
    pub device: Device,
    /// Where progress goes.
    pub progress: &'a dyn Progress,
}

impl Default for Context<'_> {
    fn default() -> Self {
        Self { memory: 2 << 30, device: Device::Cpu, progress: &() }
    }
}
