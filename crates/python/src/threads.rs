//! Running Rust with the GIL released: short calls in place, and jobs under the caller's eye.

use std::any::Any;
use std::num::NonZeroUsize;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};
use sidelight::{Progress, Stop};
use sidelight_cli::Outcome;

use crate::error::raised;

/// How often the caller looks for Ctrl-C and shows progress.
const TICK: Duration = Duration::from_millis(100);
/// How long an interrupted job is waited for. After that it is left to stop by itself.
const GRACE: Duration = Duration::from_secs(2);
/// As much as the command's main thread has.
const STACK_BYTES: usize = 8 << 20;

/// The pool to use in place of the global one, which has its own size and does not survive a fork.
fn own_pool(threads: Option<NonZeroUsize>) -> Outcome<Option<Arc<ThreadPool>>> {
    type Pools = Vec<((u32, usize), Arc<ThreadPool>)>;
    static FIRST_PROCESS: OnceLock<u32> = OnceLock::new();
    static POOLS: Mutex<Pools> = Mutex::new(Vec::new());
    let (process, threads) = (std::process::id(), threads.map_or(0, NonZeroUsize::get));
    if threads == 0 && process == *FIRST_PROCESS.get_or_init(|| process) {
        return Ok(None);
    }
    let mut pools = POOLS.lock().expect("nothing panics with the lock");
    if let Some((_, pool)) = pools.iter().find(|(kind, _)| *kind == (process, threads)) {
        return Ok(Some(pool.clone()));
    }
    let pool = Arc::new(ThreadPoolBuilder::new().num_threads(threads).build()?);
    pools.push(((process, threads), pool.clone()));
    Ok(Some(pool))
}

/// Runs work that is too short to need interrupting.
pub fn detached<T: Send>(
    py: Python,
    threads: Option<NonZeroUsize>,
    work: impl FnOnce() -> Outcome<T> + Send,
) -> PyResult<T> {
    let pool = own_pool(threads).map_err(raised)?;
    let work = move || match pool {
        Some(pool) => pool.install(work),
        None => work(),
    };
    py.detach(|| catch_unwind(AssertUnwindSafe(work))).map_err(bug)?.map_err(raised)
}

/// A job's progress so far, and its switch.
#[derive(Default)]
pub struct Watch {
    stop: Stop,
    /// The stage, its total and its status.
    stage: Mutex<(String, u64, String)>,
    done: AtomicU64,
}

impl Progress for Watch {
    fn start(&self, stage: &str, total: u64) {
        self.stop.heed();
        *self.stage.lock().expect("nothing panics with the lock") = (stage.to_owned(), total, String::new());
        self.done.store(0, Relaxed);
    }

    fn advance(&self, units: u64) {
        self.stop.heed();
        self.done.fetch_add(units, Relaxed);
    }

    fn status(&self, text: &str) {
        text.clone_into(&mut self.stage.lock().expect("nothing panics with the lock").2);
    }
}

impl Watch {
    fn show(&self, progress: Option<&Bound<PyAny>>) -> PyResult<()> {
        let (stage, total, status) = self.stage.lock().expect("nothing panics with the lock").clone();
        match progress.filter(|_| !stage.is_empty()) {
            Some(progress) => progress.call1((stage, self.done.load(Relaxed), total, status)).map(drop),
            None => Ok(()),
        }
    }
}

fn wait<T: Send>(py: Python, receiver: &mut Receiver<T>, time: Duration) -> Option<T> {
    py.detach(move || receiver.recv_timeout(time).ok())
}

fn bug(panic: Box<dyn Any + Send>) -> PyErr {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    PyRuntimeError::new_err(format!("a bug in sidelight: {}", text.unwrap_or("the job panicked")))
}

/// Runs a job on threads of its own. The calling thread calls `progress(stage, done, total, status)` and handles
/// signals meanwhile, and an exception from either stops the job.
pub fn supervised<T: Send + 'static>(
    py: Python,
    threads: Option<NonZeroUsize>,
    progress: Option<&Bound<PyAny>>,
    work: impl FnOnce(&dyn Progress) -> Outcome<T> + Send + 'static,
) -> PyResult<T> {
    let (watch, (sender, mut receiver)) = (Arc::new(Watch::default()), mpsc::channel());
    let (stop, shared) = (watch.stop.clone(), watch.clone());
    let pool = ThreadPoolBuilder::new()
        .num_threads(threads.map_or(0, NonZeroUsize::get))
        .stack_size(STACK_BYTES)
        .start_handler(move |_| stop.govern_thread())
        .build()
        .map_err(raised)?;
    pool.spawn(move || drop(sender.send(catch_unwind(AssertUnwindSafe(|| work(&*shared))))));
    loop {
        if let Some(outcome) = wait(py, &mut receiver, TICK) {
            return outcome.map_err(bug)?.map_err(raised);
        }
        if let Err(interruption) = py.check_signals().and_then(|()| watch.show(progress)) {
            watch.stop.request();
            wait(py, &mut receiver, GRACE);
            return Err(interruption);
        }
    }
}

/// Locks some sums. Call this with the GIL released: whoever holds the lock may be waiting for the GIL.
pub fn locked<T>(sums: &Mutex<T>) -> Outcome<MutexGuard<'_, T>> {
    Ok(sums.lock().map_err(|_| "an earlier call broke off midway, so these sums cannot be trusted")?)
}

/// Changes a copy of the sums, which replaces them only if that neither fails nor is stopped.
pub fn all_or_nothing<T: Clone, R>(sums: &Mutex<T>, change: impl FnOnce(&mut T) -> Outcome<R>) -> Outcome<R> {
    let mut sums = locked(sums)?;
    let mut changed = sums.clone();
    match catch_unwind(AssertUnwindSafe(|| change(&mut changed))) {
        Ok(outcome) => outcome.inspect(|_| *sums = changed),
        Err(stop) => {
            // Unwinding with the lock would poison it.
            drop(sums);
            resume_unwind(stop)
        }
    }
}
