//! The first NVIDIA GPU. Its driver and compiler are loaded at run time, so nothing needs them to build.
#![allow(unsafe_code)]

mod compiler;
pub(crate) mod products;
mod queue;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use cudarc::driver::sys::{self, CUresult};
use cudarc::driver::{CudaContext, CudaFunction, DriverError};
use cudarc::nvrtc::Ptx;

pub use products::PROGRAM as PRODUCTS;
pub use queue::{Argument, Graph, Memory, Pinned, Queue};

/// Why the GPU could not do something.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// There is no usable GPU, driver or compiler.
    #[error("--device cuda: {0}")]
    Unavailable(String),
    /// An allocation failed. Smaller work may still succeed.
    #[error("the GPU is out of memory")]
    OutOfMemory,
    /// Anything else that the driver or the compiler reported.
    #[error("the GPU failed: {0}")]
    Failed(String),
}

impl From<DriverError> for Error {
    fn from(error: DriverError) -> Self {
        match error.0 {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => Self::OutOfMemory,
            _ => Self::Failed(error.to_string()),
        }
    }
}

/// The result of work on the GPU.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The oldest compute capability with the tensor-core and asynchronous-copy instructions in use.
pub const OLDEST_CAPABILITY: i32 = 80;

/// CUDA 12.1, in the driver's numbering. Older drivers lack `cuCtxSetFlags`.
const OLDEST_DRIVER: i32 = 12_010;

/// The process's one context.
pub struct Gpu {
    context: Arc<CudaContext>,
    name: String,
    capability: i32,
    /// The newest CUDA that the driver supports, as 1000 × major + 10 × minor.
    driver: i32,
}

/// Compiled kernels, loaded on the GPU.
pub struct Kernels(HashMap<&'static str, CudaFunction>);

/// CUDA C++, which is compiled for the card on first use.
pub struct Program {
    source: &'static str,
    /// The names of its kernels.
    pub names: &'static [&'static str],
    loaded: Mutex<Option<Arc<Kernels>>>,
}

impl Program {
    /// A program with these kernels.
    pub const fn new(source: &'static str, names: &'static [&'static str]) -> Self {
        Self { source, names, loaded: Mutex::new(None) }
    }

    /// Machine code for a compute capability, such as 90. This needs no GPU.
    pub fn compile(&self, capability: i32) -> Result<Vec<u8>> {
        compiler::compile(self.source, capability)
    }

    /// The kernels, all loaded now: the driver would load each at its first use, in the middle of a graph's recording.
    pub fn load(&self) -> Result<Arc<Kernels>> {
        let (gpu, mut loaded) = (Gpu::get()?, self.loaded.lock().expect("nothing panics under this lock"));
        if let Some(kernels) = &*loaded {
            return Ok(kernels.clone());
        }
        compiler::check_version(gpu.driver / 1000)?;
        let module = gpu.context.load_module(Ptx::from_binary(self.compile(gpu.capability)?))?;
        let functions = self.names.iter().map(|&name| Ok((name, module.load_function(name)?)));
        Ok(loaded.insert(Arc::new(Kernels(functions.collect::<Result<_>>()?))).clone())
    }
}

impl Gpu {
    /// The GPU, opened on first use.
    pub fn get() -> Result<&'static Self> {
        static GPU: OnceLock<Result<Gpu>> = OnceLock::new();
        GPU.get_or_init(Self::open).as_ref().map_err(Clone::clone)
    }

    fn open() -> Result<Self> {
        // SAFETY: this only tries to load the vendor's library, whose initialisers have no preconditions.
        if !unsafe { sys::is_culib_present() } {
            return Err(Error::Unavailable("no NVIDIA driver (libcuda) was found".into()));
        }
        let mut version = 0;
        // SAFETY: the library is there, and the call only writes the integer.
        unsafe { sys::cuDriverGetVersion(&mut version) }.result().map_err(|cause| {
            Error::Unavailable(format!("the libcuda that was found is no working driver ({:?})", cause.0))
        })?;
        if version < OLDEST_DRIVER {
            return Err(Error::Unavailable("the NVIDIA driver must support CUDA 12.1 or later".into()));
        }
        let context = CudaContext::new(0)
            .map_err(|cause| Error::Unavailable(format!("the driver could not open a GPU: {cause}")))?;
        // Many threads wait on the GPU at once, and spinning would starve those that feed it.
        context.set_blocking_synchronize()?;
        // SAFETY: memory crosses between queues only after its writer has been waited for.
        unsafe { context.disable_event_tracking() };
        let (name, (major, minor)) = (context.name()?, context.compute_capability()?);
        let capability = 10 * major + minor;
        if capability < OLDEST_CAPABILITY {
            return Err(Error::Unavailable(format!(
                "the {name} has compute capability {major}.{minor}, and 8.0 or later is needed"
            )));
        }
        Ok(Self { context, name, capability, driver: version })
    }

    /// The card's name.
    pub fn name(&self) -> &str {
        &self.name
    }
}
