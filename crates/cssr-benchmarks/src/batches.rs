//! Batches of augmented images on a device.

use std::any::Any;
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread::JoinHandle;

use burn::tensor::{DType, Device, Int, Tensor, TensorData};

use crate::augment::Augmentation;
use crate::data::{DatasetError, Images};
use crate::rotation::rotate_random_images;

const PREFETCH_BATCH_COUNT: usize = 2;

#[derive(Debug, Clone)]
pub struct Batch {
    /// `[batch, 3, image_size, image_size]`
    pub images: Tensor<4>,
    /// `[batch]`
    pub labels: Tensor<1, Int>,
}

/// An iterator that prefetches: background threads decode and augment ahead of the device.
///
/// If they panic, its last item is [`DatasetError::LoaderPanic`].
pub struct Batches {
    receiver: Receiver<Result<(TensorData, TensorData), DatasetError>>,
    /// `None` once it has been joined.
    loader_thread: Option<JoinHandle<()>>,
    device: Device,
}

impl Batches {
    /// Yields the images at `indices`, in that order.
    pub fn new(
        images: &Images,
        indices: Vec<usize>,
        batch_size: usize,
        augmentation: Augmentation,
        seed: u64,
        device: &Device,
    ) -> Self {
        Self::with_rotations(images, indices, batch_size, (augmentation, 0.0), seed, device)
    }

    /// Like [`new`](Self::new), and rotates each image into an auxiliary class with a probability.
    pub fn with_rotations(
        images: &Images,
        indices: Vec<usize>,
        batch_size: usize,
        (augmentation, rotation_probability): (Augmentation, f64),
        seed: u64,
        device: &Device,
    ) -> Self {
        let images = images.clone();
        let (sender, receiver) = sync_channel(PREFETCH_BATCH_COUNT);
        let loader_thread = std::thread::spawn(move || {
            for batch_indices in indices.chunks(batch_size) {
                let mut labels: Vec<_> =
                    batch_indices.iter().map(|&index| images.label(index) as i32).collect();
                let shape = [batch_indices.len(), 3, images.image_size(), images.image_size()];
                let batch =
                    augmentation.create_batch(&images, batch_indices, seed).map(|mut pixels| {
                        rotate_random_images(
                            &mut pixels,
                            &mut labels,
                            &images,
                            batch_indices,
                            rotation_probability,
                            seed,
                        );
                        (TensorData::new(pixels, shape), TensorData::from(labels.as_slice()))
                    });
                if sender.send(batch).is_err() {
                    break;
                }
            }
        });
        Self { receiver, loader_thread: Some(loader_thread), device: device.clone() }
    }
}

impl Iterator for Batches {
    type Item = Result<Batch, DatasetError>;

    fn next(&mut self) -> Option<Self::Item> {
        let Ok(batch) = self.receiver.recv() else {
            // The channel closes on a panic too, so only the thread's result marks the end of data.
            let payload = self.loader_thread.take()?.join().err()?;
            return Some(Err(DatasetError::LoaderPanic { message: get_panic_message(&*payload) }));
        };
        Some(batch.map(|(images, labels)| Batch {
            images: Tensor::from_data(images, (&self.device, DType::F32)),
            labels: Tensor::from_data(labels, &self.device),
        }))
    }
}

fn get_panic_message(payload: &(dyn Any + Send)) -> String {
    let formatted = payload.downcast_ref::<String>().map(String::as_str);
    let literal = payload.downcast_ref::<&str>().copied();
    formatted.or(literal).unwrap_or("no message").to_owned()
}
