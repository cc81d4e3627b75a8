//! The named tensors of a scorer, as a model file stores them.

use std::collections::BTreeMap;

use burn::module::Param;
use burn::tensor::{Device, Tensor, TensorData};
use cssr_core::{Error, FileErrorKind, Head, HeadConfig};
use cssr_kernels::ExecutionError;
use cssr_kernels::ops::linear::FrozenLinear;
use cssr_kernels::tensor::{create_f32_tensor, read_to_host};

use crate::sample_table::SampleTable;

/// Receives each named `f32` tensor of a scorer that is being saved.
pub type TensorSink<'a> = &'a mut dyn FnMut(&str, TensorData);

/// Returns the elements of the stored `f32` tensor that has a name and a shape.
pub type TensorSource<'a> = &'a dyn Fn(&str, &[usize]) -> Result<Vec<f32>, FileErrorKind>;

/// The shapes of the matrices that do not follow from the head's config.
pub(crate) type MatrixShapes = BTreeMap<String, [usize; 2]>;

pub(crate) struct RecordWriter<'a> {
    pub sink: TensorSink<'a>,
    /// The config of the head that was written.
    pub head: Option<HeadConfig>,
    pub sample_table: Option<SampleTable>,
    pub matrix_shapes: MatrixShapes,
}

impl RecordWriter<'_> {
    pub fn write_tensor<const D: usize>(
        &mut self,
        name: &str,
        tensor: Tensor<D>,
    ) -> Result<(), Error> {
        (self.sink)(name, tensor.try_into_data_as::<f32>().map_err(ExecutionError::new)?);
        Ok(())
    }

    /// Like [`write_tensor`](Self::write_tensor), and records the shape in the settings.
    pub fn write_matrix(&mut self, name: &str, matrix: Tensor<2>) -> Result<(), Error> {
        self.matrix_shapes.insert(name.to_owned(), matrix.dims());
        self.write_tensor(name, matrix)
    }

    pub fn write_pair(&mut self, name: &str, pair: [f32; 2]) -> Result<(), Error> {
        self.write_matrix(name, create_f32_tensor(pair.into(), [1, 2], &Device::flex()))
    }

    /// Writes the transposed weights as `name`, and the bias beside them.
    pub fn write_linear(&mut self, name: &str, layer: &FrozenLinear) -> Result<(), Error> {
        self.write_matrix(name, layer.weights().clone().transpose())?;
        self.write_tensor(&format!("{name}.bias"), layer.bias().clone())
    }

    pub fn write_head(&mut self, head: &Head) -> Result<(), Error> {
        self.head = Some(head.config());
        match head {
            Head::Cssr(head) => {
                if let Some(hybrid) = &head.hybrid {
                    self.write_tensor("weight", hybrid.weight.val())?;
                    self.write_tensor("bias", hybrid.bias.val())?;
                }
                let [encoder, decoder] = head.parameters();
                self.write_tensor("encoder", encoder)?;
                self.write_tensor("decoder", decoder)
            }
            Head::Points(head) => self.write_tensor("points", head.points.val()),
            Head::Linear(head) => {
                self.write_tensor("weight", head.weight.val())?;
                self.write_tensor("bias", head.bias.val())
            }
        }
    }
}

pub(crate) struct RecordReader<'a> {
    pub source: TensorSource<'a>,
    /// The matrices that have not been read yet.
    pub matrix_shapes: MatrixShapes,
    pub sample_table: Option<SampleTable>,
    pub device: &'a Device,
    pub class_count: usize,
    pub channels: usize,
}

impl RecordReader<'_> {
    pub fn read_tensor<const D: usize>(
        &self,
        name: &str,
        shape: [usize; D],
    ) -> Result<Tensor<D>, FileErrorKind> {
        Ok(create_f32_tensor((self.source)(name, &shape)?, shape, self.device))
    }

    pub fn has_matrix(&self, name: &str) -> bool {
        self.matrix_shapes.contains_key(name)
    }

    /// Reads a non-empty matrix with `column_count` columns, and `row_count` rows if that is given.
    pub fn read_matrix(
        &mut self,
        name: &str,
        row_count: Option<usize>,
        column_count: usize,
    ) -> Result<Tensor<2>, FileErrorKind> {
        let shape = self.take_shape(name, row_count, column_count)?;
        self.read_tensor(name, shape)
    }

    /// Reads a matrix of embeddings onto the CPU, whatever the device.
    pub fn read_host_matrix(
        &mut self,
        name: &str,
        row_count: Option<usize>,
    ) -> Result<Tensor<2>, FileErrorKind> {
        let shape = self.take_shape(name, row_count, self.channels)?;
        Ok(create_f32_tensor((self.source)(name, &shape)?, shape, &Device::flex()))
    }

    fn take_shape(
        &mut self,
        name: &str,
        row_count: Option<usize>,
        column_count: usize,
    ) -> Result<[usize; 2], FileErrorKind> {
        let is_expected = |&[rows, columns]: &[usize; 2]| {
            rows > 0 && rows == row_count.unwrap_or(rows) && columns == column_count
        };
        self.matrix_shapes.remove(name).filter(is_expected).ok_or_else(|| {
            FileErrorKind::inconsistent(format!(
                "the matrix `{name}` is missing or has the wrong shape"
            ))
        })
    }

    pub fn read_optional_matrix(
        &mut self,
        name: &str,
        [row_count, column_count]: [usize; 2],
    ) -> Result<Option<Tensor<2>>, FileErrorKind> {
        self.has_matrix(name)
            .then(|| self.read_matrix(name, Some(row_count), column_count))
            .transpose()
    }

    pub fn read_pair(&mut self, name: &str) -> Result<[f32; 2], FileErrorKind> {
        let values = read_to_host(self.read_matrix(name, Some(1), 2)?)
            .map_err(FileErrorKind::inconsistent)?;
        Ok([values[0], values[1]])
    }

    /// The inverse of [`RecordWriter::write_linear`].
    pub fn read_linear(
        &mut self,
        name: &str,
        d_input: usize,
        d_output: Option<usize>,
    ) -> Result<FrozenLinear, FileErrorKind> {
        let weights = self.read_matrix(name, d_output, d_input)?;
        let bias = self.read_tensor(&format!("{name}.bias"), [weights.dims()[0]])?;
        Ok(FrozenLinear::new(weights.transpose(), bias))
    }

    pub fn read_head(&self, config: &HeadConfig) -> Result<Head, FileErrorKind> {
        let Self { class_count, channels, .. } = *self;
        let head = match config {
            HeadConfig::Cssr(config) => {
                let encoder =
                    self.read_tensor("encoder", [class_count, channels, config.latent])?;
                let decoder =
                    self.read_tensor("decoder", [class_count, config.latent, channels])?;
                let mut head =
                    config.init_with(encoder, decoder).map_err(FileErrorKind::inconsistent)?;
                if let Some(hybrid) = &mut head.hybrid {
                    hybrid.weight =
                        Param::from_tensor(self.read_tensor("weight", [channels, class_count])?);
                    hybrid.bias = Param::from_tensor(self.read_tensor("bias", [1, class_count])?);
                }
                Ok(Head::Cssr(head))
            }
            HeadConfig::Points(config) => config
                .init_with(self.read_tensor("points", [class_count, channels])?)
                .map(Head::Points),
            HeadConfig::Linear(config) => {
                let weight = self.read_tensor("weight", [channels, class_count])?;
                config.init_with(weight, self.read_tensor("bias", [class_count])?).map(Head::Linear)
            }
        };
        head.map_err(FileErrorKind::inconsistent)
    }

    /// Checks that every matrix was read.
    pub fn finish(self) -> Result<(), FileErrorKind> {
        match self.matrix_shapes.into_keys().next() {
            Some(name) => {
                Err(FileErrorKind::inconsistent(format!("no score uses the matrix `{name}`")))
            }
            None => Ok(()),
        }
    }
}
