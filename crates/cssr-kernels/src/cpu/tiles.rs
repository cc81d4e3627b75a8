//! Packs the pixels of a batch into *tiles*, `[tile][row][lane]`, with one pixel per lane.

use std::ops::Range;

use super::copy::{Strided, copy_block};
use super::tensors::View;

/// Packs `rows` of `source`, which is `[batch, rows, pixels]`, into the given `tiles` of `width`
/// lanes. The last tile of the batch is zero-padded.
#[inline(always)]
pub fn pack_tiles(
    source: &View,
    rows: Range<usize>,
    tiles: Range<usize>,
    width: usize,
    target: &mut [f32],
) {
    let [batch_size, _, pixel_count] = source.dims;
    for (tile, target) in tiles.zip(target.chunks_exact_mut(rows.len() * width)) {
        let first_pixel = tile * width;
        let active_lanes = width.min(batch_size * pixel_count - first_pixel);
        if active_lanes < width {
            target.fill(0.0);
        }
        let mut lane = 0;
        while lane < active_lanes {
            let sample = (first_pixel + lane) / pixel_count;
            let pixel = (first_pixel + lane) % pixel_count;
            let mut source_run = source.matrix_at([sample, rows.start, pixel]);
            let mut run_len = (pixel_count - pixel).min(active_lanes - lane);
            if pixel_count == 1 {
                // The lanes are consecutive samples, so one copy fills the tile.
                source_run.strides[1] = source.strides[0];
                run_len = active_lanes;
            }
            let target_run = Strided::row_major(&mut target[lane..], width);
            copy_block(source_run, target_run, [rows.len(), run_len]);
            lane += run_len;
        }
    }
}

/// Fills `target`, which is `[samples, row_count, pixel_count]` and starts at `first_sample`, from
/// the `[row_count, width]` matrices that `get_tile` returns for each tile index.
#[inline(always)]
pub fn unpack_tiles<'a>(
    get_tile: impl Fn(usize) -> Strided<&'a [f32]>,
    [first_sample, row_count, pixel_count]: [usize; 3],
    width: usize,
    target: &mut [f32],
) {
    let total_pixels = target.len() / row_count;
    let mut copied_pixels = 0;
    while copied_pixels < total_pixels {
        let batch_pixel = first_sample * pixel_count + copied_pixels;
        let pixel = copied_pixels % pixel_count;
        let mut source = get_tile(batch_pixel / width);
        let lane = batch_pixel % width;
        source.data = &source.data[lane..];
        let target = &mut target[(copied_pixels - pixel) * row_count + pixel..];
        let (target, max_run_len) = if pixel_count == 1 {
            (Strided::column_major(target, row_count), total_pixels - copied_pixels)
        } else {
            (Strided::row_major(target, pixel_count), pixel_count - pixel)
        };
        let run_len = max_run_len.min(width - lane);
        copy_block(source, target, [row_count, run_len]);
        copied_pixels += run_len;
    }
}
