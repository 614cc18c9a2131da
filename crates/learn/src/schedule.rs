//! Running many trainings at once, within the device's threads and memory.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc;

use sidelight_kernels::{Processor, cuda};

use crate::{Error, Result};

/// Trainings that share a GPU unless the user says otherwise.
const GPU_TRAININGS: usize = 24;

/// What one job needs.
#[derive(Clone, Copy, Debug)]
pub struct Demand {
    /// Its memory on the processor.
    pub bytes: usize,
    /// Its length, in any unit.
    pub work: usize,
}

/// How jobs share a device. It never changes their results.
#[derive(Clone, Copy, Debug)]
pub struct Scheduler {
    /// The device.
    pub device: Processor,
    /// The memory that running jobs may take on the processor. On a GPU they take what there is.
    pub memory: usize,
    /// The most jobs at once, if not the device's usual number.
    pub at_once: Option<usize>,
}

impl Scheduler {
    /// Runs `job(index)` for each demand, longest first, and returns the results in the demands' order.
    ///
    /// On the processor, a job that needs a share of the memory gets that share of the threads. A job
    /// that finds the GPU full is put back, and fewer run at once from then on.
    pub fn run<T: Send>(
        &self,
        demands: &[Demand],
        job: impl Fn(usize) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let on_processor = self.device == Processor::Cpu;
        if let Some(demand) = demands.iter().find(|demand| on_processor && demand.bytes > self.memory) {
            return Err(Error::Invalid(format!(
                "one network needs {} MB more than the traces leave of --memory: raise it, or choose fewer --samples",
                (demand.bytes - self.memory).div_ceil(1_000_000)
            )));
        }
        let threads = rayon::current_num_threads();
        let mut at_once = self
            .at_once
            .unwrap_or(if on_processor { threads } else { GPU_TRAININGS })
            .clamp(1, demands.len().max(1));
        let fair_share = (threads / at_once).max(1);
        let threads_of = |index: usize| {
            let for_memory =
                if on_processor { (demands[index].bytes * threads).div_ceil(self.memory.max(1)) } else { 0 };
            for_memory.max(fair_share)
        };
        let mut waiting: VecDeque<usize> = (0..demands.len()).collect();
        waiting.make_contiguous().sort_by_key(|&index| std::cmp::Reverse(demands[index].work));
        let mut results: Vec<Option<T>> = demands.iter().map(|_| None).collect();
        let (sender, receiver) = mpsc::channel();
        std::thread::scope(|scope| {
            let (mut running, mut busy_threads) = (0, 0);
            loop {
                while let Some(index) = waiting.pop_front_if(|&mut index| {
                    running < at_once && (!on_processor || busy_threads + threads_of(index) <= threads)
                }) {
                    (running, busy_threads) = (running + 1, busy_threads + threads_of(index));
                    // A pool of its own keeps a thread that waits on one job from taking up another.
                    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads_of(index)).build();
                    let pool = pool.map_err(|cause| Error::Invalid(cause.to_string()))?;
                    let (sender, job, is_alone) = (sender.clone(), &job, at_once == 1);
                    scope.spawn(move || {
                        sender
                            .send((
                                index,
                                is_alone,
                                catch_unwind(AssertUnwindSafe(|| pool.install(|| job(index)))),
                            ))
                            .ok()
                    });
                }
                if running == 0 {
                    return Ok(());
                }
                let (index, was_alone, outcome) = receiver.recv().expect("a sender is still held");
                (running, busy_threads) = (running - 1, busy_threads - threads_of(index));
                match outcome.unwrap_or_else(|panic| resume_unwind(panic)) {
                    Ok(result) => results[index] = Some(result),
                    Err(Error::Gpu(cuda::Error::OutOfMemory)) if !was_alone => {
                        at_once = at_once.min(running).max(1);
                        waiting.push_front(index);
                    }
                    Err(error) => return Err(error),
                }
            }
        })?;
        Ok(results.into_iter().map(|result| result.expect("every job ran")).collect())
    }
}
