//! A recognizer, with the metadata that the command stores in its file.

use std::cell::OnceCell;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use burn::tensor::{Device, Tensor};
use cssr::Recognizer;
use cssr_cli::files::{ColumnOptions, GroupSource, LabelSource, STDIN_PATH};
use cssr_text::ENCODER_KEY;
use cssr_vision::data::Split;
use indicatif::ProgressBar;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::arguments::{CacheArgs, DataOptions, InputArgs, ModelArgs};
use crate::class_names::ClassIndex;
use crate::encoder::{Encoder, EncoderIdentity, InputKind};
use crate::error::Error;
use crate::input::{Embedded, Input};
use crate::samples::create_embedding_tensor;
use crate::schema::Schema;

const BACKBONE_KEY: &str = "backbone";

pub struct Model {
    pub recognizer: Recognizer,
    /// `None` for a model fitted on embeddings.
    pub identity: Option<EncoderIdentity>,
    pub schema: Schema,
    pub device: Device,
    pub path: PathBuf,
    encoder: OnceCell<Encoder>,
    source_override: Option<PathBuf>,
    cache: CacheArgs,
}

impl Model {
    /// Records `identity` and `schema` in the metadata of `recognizer`.
    pub fn attach_metadata(
        recognizer: &mut Recognizer,
        identity: Option<&EncoderIdentity>,
        schema: &Schema,
    ) {
        let mut entries = json!(schema);
        match identity {
            Some(EncoderIdentity::Images(identity)) => entries[BACKBONE_KEY] = json!(identity),
            Some(EncoderIdentity::Text(identity)) => entries[ENCODER_KEY] = json!(identity),
            None => {}
        }
        let entries =
            entries.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        recognizer
            .metadata_mut()
            .extend(entries.map(|(key, value)| (key.clone(), value.to_string())));
    }

    pub fn load(args: &ModelArgs, device: &Device) -> Result<Self, Error> {
        let path = &args.path;
        let recognizer = Recognizer::load(path, device)?;
        let mut entries = Map::new();
        for key in Schema::KEYS {
            entries.insert(key.into(), read_metadata(&recognizer, path, key)?.unwrap_or_default());
        }
        let mut schema: Schema = serde_json::from_value(Value::Object(entries))
            .map_err(|cause| Error::InvalidMetadata { path: path.into(), key: "columns", cause })?;
        schema.channels = recognizer.scorer().channels();
        let text_identity =
            read_metadata(&recognizer, path, ENCODER_KEY)?.map(EncoderIdentity::Text);
        if text_identity.is_some() {
            schema.text_column.get_or_insert("text".into());
        }
        Ok(Self {
            identity: read_metadata(&recognizer, path, BACKBONE_KEY)?
                .map(EncoderIdentity::Images)
                .or(text_identity),
            schema,
            recognizer,
            device: device.clone(),
            path: path.into(),
            encoder: OnceCell::new(),
            source_override: args.backbone.clone(),
            cache: args.cache,
        })
    }

    pub fn kind(&self) -> InputKind {
        self.identity.as_ref().map_or(InputKind::Embeddings, EncoderIdentity::kind)
    }

    pub fn create_tensor(&self, values: Vec<f32>) -> Tensor<2> {
        create_embedding_tensor(values, self.schema.channels)
    }

    /// Checks that `input` suits the model, and loads the encoder if it needs that.
    pub fn prepare_input(&self, input: &Input) -> Result<Option<&Encoder>, Error> {
        if let Some(channels) = input.channels() {
            return self.schema.check_dimension(input.path(), channels).map(|()| None);
        }
        let Some(identity) =
            self.identity.as_ref().filter(|identity| identity.kind() == input.kind())
        else {
            return Err(Error::InputKindMismatch {
                model: self.path.clone(),
                expected: self.kind().name(),
                input: input.path().into(),
            });
        };
        if self.encoder.get().is_none() {
            let encoder = Encoder::load_recorded(
                identity,
                self.source_override.as_deref(),
                self.cache,
                &self.device,
            )?;
            self.schema.check_dimension(identity.source().as_ref(), encoder.channels())?;
            self.encoder.get_or_init(|| encoder);
        }
        Ok(self.encoder.get())
    }

    /// Opens labelled data, whose columns are matched to those of the training data.
    pub fn open_labeled(
        &self,
        path: &Path,
        data: &DataOptions,
        split: Split,
        group_source: GroupSource<'_>,
    ) -> Result<Input, Error> {
        let classes = ClassIndex::new(self.recognizer.class_names());
        let columns = data.apply_to(ColumnOptions { group_source, ..self.schema.column_options() });
        Input::open_labeled(path, data, columns, split, |name| classes.find_class(name).is_some())
    }

    /// Opens unlabelled inputs. A model of text reads stdin if there are none.
    pub fn open_inputs<'a>(
        &'a self,
        args: &'a InputArgs,
    ) -> Result<impl Iterator<Item = Result<Input, Error>>, Error> {
        let is_text = self.kind() == InputKind::Text;
        let columns = ColumnOptions {
            text_column: args.text_column.as_deref(),
            ..self.schema.column_options()
        };
        let mut stdin_input = None;
        if args.paths.is_empty() {
            if !is_text || io::stdin().is_terminal() {
                return Err(Error::NoInput);
            }
            stdin_input =
                Input::open_unlabeled(&[STDIN_PATH.into()], true, LabelSource::Ignored, columns)
                    .next();
        }
        Ok(stdin_input.into_iter().chain(Input::open_unlabeled(
            &args.paths,
            is_text,
            LabelSource::Ignored,
            columns,
        )))
    }

    /// Calls `on_batch` with the embeddings of all inputs, as [`Input::stream`] does.
    pub fn stream_inputs(
        &self,
        args: &InputArgs,
        mut on_batch: impl FnMut(Embedded, &ProgressBar) -> Result<(), Error>,
    ) -> Result<(), Error> {
        for input in self.open_inputs(args)? {
            let input = input?;
            let encoder = self.prepare_input(&input)?;
            input.stream(encoder, &mut on_batch)?;
        }
        Ok(())
    }
}

fn read_metadata<T: DeserializeOwned>(
    recognizer: &Recognizer,
    path: &Path,
    key: &'static str,
) -> Result<Option<T>, Error> {
    let value = recognizer.metadata().get(key).map(|json| serde_json::from_str(json));
    value.transpose().map_err(|cause| Error::InvalidMetadata { path: path.into(), key, cause })
}
