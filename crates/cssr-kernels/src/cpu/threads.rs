//! The worker pool, and the partitioning of work into jobs.

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

use rayon::{ThreadPool, ThreadPoolBuilder};

use super::buffer::Buffer;
use crate::selection::{Kernels, run_with_value};

/// The number of multiply-adds that amortises the wake-up of one thread.
const MIN_MULTIPLY_ADDS_PER_THREAD: usize = 4 << 20;
/// How many microseconds a thread spins before it sleeps. A wake-up can take milliseconds, since a virtual
/// machine often schedules the thread on a core that is already busy.
static SPIN_MICROSECONDS: AtomicU64 = AtomicU64::new(2000);
/// The number of elements in one job of [`sum_buffers`].
const SUM_CHUNK_LEN: usize = 1 << 16;

/// Has one thread fewer than Rayon's global pool, since the caller also runs jobs: with a surplus
/// thread, two busy ones are often scheduled on one core. `None` if spawning the threads fails.
static WORKER_POOL: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
    let worker_count = (rayon::current_num_threads() - 1).max(1);
    ThreadPoolBuilder::new()
        .num_threads(worker_count)
        .thread_name(|index| format!("cssr-{index}"))
        .build()
        .ok()
});

thread_local! {
    /// Whether this thread runs a job of a [`for_each`] that has other threads too.
    static IS_IN_PARALLEL_JOB: Cell<bool> = const { Cell::new(false) };
}

/// Sets how long the workers of the CPU kernels poll for more work before they sleep. The default
/// of 2 ms suits consecutive calls; zero uses no CPU time between calls.
pub fn set_spin_duration(duration: Duration) {
    SPIN_MICROSECONDS.store(duration.as_micros().min(u32::MAX.into()) as u64, Ordering::Relaxed);
}

fn get_spin_duration() -> Duration {
    Duration::from_micros(SPIN_MICROSECONDS.load(Ordering::Relaxed))
}

/// Returns the number of threads for a computation that costs `multiply_adds`. It is 1 inside a
/// job of [`for_each`], whose other jobs occupy the other threads.
pub fn choose_thread_count(multiply_adds: usize) -> usize {
    if IS_IN_PARALLEL_JOB.get() {
        return 1;
    }
    (multiply_adds / MIN_MULTIPLY_ADDS_PER_THREAD).clamp(1, rayon::current_num_threads())
}

/// Calls `run_job` on each of `jobs`, on up to `thread_count` threads. Each thread calls
/// `create_scratch` once, before its first job.
///
/// The calling thread is one of them, so a short job does not wait for a worker's wake-up. The
/// others use its selection of [`Kernels`].
pub fn for_each<Job, Scratch>(
    thread_count: usize,
    jobs: impl ExactSizeIterator<Item = Job> + Send,
    create_scratch: impl Fn() -> Scratch + Sync,
    run_job: impl Fn(&mut Scratch, Job) + Sync,
) {
    let worker_count = thread_count.min(jobs.len()).saturating_sub(1);
    let queue = Mutex::new(jobs);
    let pop_job = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
    let drain_queue = || {
        let mut scratch = None;
        while let Some(job) = pop_job() {
            run_job(scratch.get_or_insert_with(&create_scratch), job);
        }
    };
    if worker_count == 0 {
        return drain_queue();
    }
    let finished_count = AtomicUsize::new(0);
    let Some(pool) = &*WORKER_POOL else { return drain_queue() };
    let kernels = Kernels::current();
    let drain_queue = || kernels.scope(|| run_with_value(&IS_IN_PARALLEL_JOB, true, drain_queue));
    pool.in_place_scope(|scope| {
        for _ in 0..worker_count {
            scope.spawn(|_| {
                drain_queue();
                finished_count.fetch_add(1, Ordering::Relaxed);
                spin_wait();
            });
        }
        drain_queue();
        let spin_start = Instant::now();
        while finished_count.load(Ordering::Relaxed) < worker_count
            && spin_start.elapsed() < get_spin_duration()
        {
            std::thread::yield_now();
        }
    });
}

/// Maps each of `jobs` as in [`for_each`], on all threads, and returns the results in order.
pub fn map<Job, Output: Send>(
    jobs: impl ExactSizeIterator<Item = Job> + Send,
    run_job: impl Fn(Job) -> Output + Sync,
) -> Vec<Output> {
    let mut outputs: Vec<_> = (0..jobs.len()).map(|_| None).collect();
    let store_output =
        |(): &mut (), (job, output): (Job, &mut Option<Output>)| *output = Some(run_job(job));
    for_each(choose_thread_count(usize::MAX), jobs.zip(&mut outputs), || (), store_output);
    outputs.into_iter().flatten().collect()
}

/// Makes this worker poll for tasks for the spin duration after its current task returns.
fn spin_wait() {
    thread_local! {
        static SPIN_DEADLINE: Cell<Option<Instant>> = const { Cell::new(None) };
    }
    // A thread that is already spinning only extends its deadline, so that spin loops never nest.
    let extend_deadline = || SPIN_DEADLINE.replace(Some(Instant::now() + get_spin_duration()));
    if SPIN_DEADLINE.get().is_some() {
        extend_deadline();
        return;
    }
    rayon::spawn(move || {
        let previous_deadline = extend_deadline();
        if previous_deadline.is_none() {
            while SPIN_DEADLINE.get() > Some(Instant::now()) {
                rayon::yield_now();
                std::thread::yield_now();
            }
            SPIN_DEADLINE.set(None);
        }
    });
}

/// Splits the `row_count` rows of an upper triangular matrix into at most `band_count` bands of
/// approximately equal area.
pub fn split_triangle_rows(
    row_count: usize,
    band_count: usize,
) -> impl Iterator<Item = Range<usize>> + Clone {
    let find_first_row = move |band: usize| {
        let remaining_rows = row_count as f64 * (1.0 - band as f64 / band_count as f64).sqrt();
        (row_count - remaining_rows as usize).next_multiple_of(8).min(row_count)
    };
    (0..band_count)
        .map(move |band| find_first_row(band)..find_first_row(band + 1))
        .filter(|rows| !rows.is_empty())
}

/// Splits the first `len` elements off `remaining`, to give a job a disjoint output slice.
pub fn split_off_front<'a>(remaining: &mut &'a mut [f32], len: usize) -> &'a mut [f32] {
    remaining.split_off_mut(..len).expect("the output slices of the jobs must fit in the buffer")
}

/// Sums `partial_sums` elementwise, in order, so that the result is deterministic.
pub fn sum_buffers(mut partial_sums: Vec<Buffer>) -> Buffer {
    let mut total = partial_sums.remove(0);
    let thread_count = choose_thread_count(32 * total.len() * partial_sums.len());
    for_each(
        thread_count,
        total.chunks_mut(SUM_CHUNK_LEN).enumerate(),
        || (),
        |(), (chunk_index, chunk)| {
            for partial_sum in &partial_sums {
                chunk
                    .iter_mut()
                    .zip(&partial_sum[chunk_index * SUM_CHUNK_LEN..])
                    .for_each(|(total, term)| *total += term);
            }
        },
    );
    total
}

/// Splits `0..item_count` into one range per thread, calls `accumulate` on each range with a zeroed
/// buffer of `output_len` elements, and returns the sum of those buffers.
#[cfg(feature = "backbone")]
pub fn sum_over_ranges(
    thread_count: usize,
    item_count: usize,
    output_len: usize,
    accumulate: impl Fn(Range<usize>, &mut [f32]) + Sync,
) -> Buffer {
    let ranges = crate::tensor::split_range(item_count, item_count.div_ceil(thread_count));
    let mut partial_sums: Vec<_> = ranges.clone().map(|_| Buffer::scratch(output_len)).collect();
    for_each(
        thread_count,
        ranges.zip(&mut partial_sums),
        || (),
        |(), (range, partial_sum)| {
            partial_sum.fill(0.0);
            accumulate(range, partial_sum);
        },
    );
    sum_buffers(partial_sums)
}
