//! Fills a batch from stored bytes, in order, without zeroing it first.

use ndarray::Array2;

use crate::{Batch, Sample, SampleType, with_samples};

pub(crate) trait Builder {
    /// Appends native samples, which need not be aligned.
    fn add(&mut self, bytes: &[u8]);

    /// Appends samples of the other byte order.
    fn add_swapped(&mut self, bytes: &[u8]);

    fn finish(self: Box<Self>, rows: usize, columns: usize) -> Batch<'static>;
}

/// A builder with room for `count` samples.
pub(crate) fn builder(sample_type: SampleType, count: usize) -> Box<dyn Builder> {
    fn of<T: Sample>(_: Option<&T>, count: usize) -> Box<dyn Builder> {
        Box::new(Vec::<T>::with_capacity(count))
    }
    with_samples!(Batch::zeros(sample_type, 0, 0), none => of(none.first(), count))
}

impl<T: Sample> Builder for Vec<T> {
    fn add(&mut self, bytes: &[u8]) {
        self.extend(bytes.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned::<T>));
    }

    fn add_swapped(&mut self, bytes: &[u8]) {
        use bytemuck::cast;
        match size_of::<T>() {
            2 => self.extend(
                bytes.as_chunks().0.iter().map(|&own| cast::<_, T>(u16::from_ne_bytes(own).swap_bytes())),
            ),
            4 => self.extend(
                bytes.as_chunks().0.iter().map(|&own| cast::<_, T>(u32::from_ne_bytes(own).swap_bytes())),
            ),
            8 => self.extend(
                bytes.as_chunks().0.iter().map(|&own| cast::<_, T>(u64::from_ne_bytes(own).swap_bytes())),
            ),
            _ => self.add(bytes),
        }
    }

    fn finish(self: Box<Self>, rows: usize, columns: usize) -> Batch<'static> {
        Array2::from_shape_vec((rows, columns), *self).expect("every sample was added").into()
    }
}
