//! Work that the GPU does in order: allocations, copies, launches and replayed graphs.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;
use cudarc::driver::sys::{CUevent_flags, CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{CudaEvent, CudaGraph, CudaSlice, CudaStream, DevicePtr, PinnedHostSlice, result};

use super::{Error, Gpu, Kernels, Result};

/// A value that a kernel takes by copy. Pointers are `u64` addresses.
pub trait Argument {}

impl<T: Pod> Argument for T {}

/// A block of the GPU's memory, zeroed at first.
pub struct Memory(CudaSlice<u8>);

impl Memory {
    /// Where the block starts.
    pub fn address(&self) -> u64 {
        self.0.device_ptr(self.0.stream()).0
    }
}

/// Recorded launches.
pub struct Graph(CudaGraph);

impl Graph {
    /// Puts the launches on the queue that recorded them.
    ///
    /// # Safety
    /// What made each launch sound when it was recorded must still hold.
    pub unsafe fn replay(&self) -> Result<()> {
        Ok(self.0.launch()?)
    }
}

/// A stream. Different queues run side by side.
pub struct Queue(Arc<CudaStream>);

impl Queue {
    /// A new queue on the GPU.
    pub fn new() -> Result<Self> {
        Ok(Self(Gpu::get()?.context.new_stream()?))
    }

    /// Room for `count` values, all zero.
    pub fn zeros<T: Pod>(&self, count: usize) -> Result<Memory> {
        Ok(Memory(self.0.alloc_zeros(count.max(1) * size_of::<T>())?))
    }

    /// A copy of `values` on the GPU.
    pub fn upload<T: Pod>(&self, values: &[T]) -> Result<Memory> {
        let mut memory = self.zeros::<T>(values.len())?;
        self.write(&mut memory, values)?;
        Ok(memory)
    }

    /// Overwrites the start of a block.
    pub fn write<T: Pod>(&self, memory: &mut Memory, values: &[T]) -> Result<()> {
        self.0.memcpy_htod(bytemuck::cast_slice::<T, u8>(values), &mut memory.0)?;
        // The driver does not promise to have read `values` any sooner.
        self.wait()
    }

    /// The first `count` values of a block, once the queue's work is done.
    pub fn read<T: Pod>(&self, memory: &Memory, count: usize) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); count];
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut values);
        // Waiting first sleeps, where the copy would spin.
        self.wait()?;
        self.0.memcpy_dtoh(&memory.0.slice(..bytes.len()), bytes)?;
        self.wait()?;
        Ok(values)
    }

    /// Returns when all the queue's work is done.
    pub fn wait(&self) -> Result<()> {
        Ok(self.0.synchronize()?)
    }

    /// Queues a kernel on a one-dimensional grid.
    ///
    /// # Safety
    /// The arguments must have the kernel's parameter types, and the memory that it touches must
    /// be allocated until it has run.
    pub unsafe fn launch(
        &self,
        kernels: &Kernels,
        name: &str,
        blocks: usize,
        threads: u32,
        arguments: &[&dyn Argument],
    ) -> Result<()> {
        self.0.context().bind_to_thread()?;
        let function = &kernels.0[name];
        let blocks = u32::try_from(blocks).map_err(|_| Error::OutOfMemory)?;
        let mut pointers: Vec<*mut c_void> =
            arguments.iter().map(|&argument| std::ptr::from_ref(argument).cast_mut().cast()).collect();
        let (function, stream) = (function.cu_function(), self.0.cu_stream());
        // SAFETY: the caller vouches for the arguments, which the driver copies before it returns.
        Ok(unsafe {
            result::launch_kernel(function, (blocks, 1, 1), (threads, 1, 1), 0, stream, &mut pointers)
        }?)
    }

    /// Records the launches that `work` queues, without running them.
    pub fn record(&self, work: impl FnOnce() -> Result<()>) -> Result<Graph> {
        self.0.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
        let outcome = work();
        let graph = self.0.end_capture(CUgraphInstantiate_flags(0));
        outcome?;
        graph?.map(Graph).ok_or_else(|| Error::Failed("nothing was recorded".into()))
    }
}

/// Host memory that the GPU copies to and from at the link's full speed, while the host goes on.
pub struct Pinned {
    bytes: PinnedHostSlice<u8>,
    copied: CudaEvent,
}

impl Pinned {
    /// A zeroed buffer.
    pub fn new(size: usize) -> Result<Self> {
        let context = &Gpu::get()?.context;
        // SAFETY: the bytes are all written before any reference to them is made.
        let bytes = unsafe {
            let mut bytes = context.alloc_pinned_with_flags::<u8>(size, 0)?;
            bytes.as_mut_ptr()?.write_bytes(0, size);
            bytes
        };
        // Without this flag a wait spins, whatever the context says.
        Ok(Self { bytes, copied: context.new_event(Some(CUevent_flags::CU_EVENT_BLOCKING_SYNC))? })
    }

    /// The buffer, once its last copy is over.
    pub fn bytes(&mut self) -> Result<&mut [u8]> {
        self.copied.synchronize()?;
        Ok(self.bytes.as_mut_slice()?)
    }

    /// Queues a copy of the first `size` bytes to the start of a block.
    pub fn send(&mut self, queue: &Queue, size: usize, to: &mut Memory) -> Result<()> {
        queue.0.memcpy_htod(&self.bytes()?[..size], &mut to.0)?;
        Ok(self.copied.record(&queue.0)?)
    }

    /// Queues a copy of part of a block to the start of the buffer.
    pub fn receive(&mut self, queue: &Queue, from: &Memory, part: Range<usize>) -> Result<()> {
        queue.0.memcpy_dtoh(&from.0.slice(part.clone()), &mut self.bytes()?[..part.len()])?;
        Ok(self.copied.record(&queue.0)?)
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        let _ = self.copied.synchronize();
    }
}
