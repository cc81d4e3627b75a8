//! Butterfly reductions within a cube.

use cubecl::prelude::*;

/// All-reduces a value over groups of a cube's threads. Every thread of the cube must call it.
///
/// A group is `count` threads that lie `stride` apart; both are powers of two.
#[derive(CubeType)]
pub struct Reducer {
    shared: Shared<[f32]>,
    /// Set only if a plane is known to be 32 consecutive threads.
    #[cube(comptime)]
    use_shuffles: bool,
}

#[cube]
impl Reducer {
    /// A reducer for a cube of `thread_count` threads.
    pub fn new(#[comptime] thread_count: usize, #[comptime] use_shuffles: bool) -> Self {
        Reducer { shared: Shared::new_slice(thread_count), use_shuffles }
    }

    /// Returns the sum of `value` over this thread's group.
    pub fn sum(&mut self, value: f32, #[comptime] stride: usize, #[comptime] count: usize) -> f32 {
        let mut sum = value;
        #[unroll]
        for round in 0..comptime!(count.ilog2() as usize) {
            sum += self.exchange_xor(sum, comptime!(stride << round));
        }
        sum
    }

    /// Returns the maximum of `value` over this thread's group.
    pub fn max(&mut self, value: f32, #[comptime] stride: usize, #[comptime] count: usize) -> f32 {
        let mut maximum = value;
        #[unroll]
        for round in 0..comptime!(count.ilog2() as usize) {
            maximum = max(maximum, self.exchange_xor(maximum, comptime!(stride << round)));
        }
        maximum
    }

    /// Returns the `value` of thread `UNIT_POS ^ mask`.
    fn exchange_xor(&mut self, value: f32, #[comptime] mask: usize) -> f32 {
        if comptime!(self.use_shuffles && mask < 32) {
            // CubeCL shuffles among the active threads only, so reconverge after a divergent loop.
            sync_plane();
            plane_shuffle_xor(value, comptime!(mask as u32))
        } else {
            self.shared[UNIT_POS as usize] = value;
            sync_cube();
            let peer_value = self.shared[UNIT_POS as usize ^ mask];
            sync_cube();
            peer_value
        }
    }
}
