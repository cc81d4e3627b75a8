//! `cssr inspect`.

use std::io::Write;

use burn::tensor::Device;

use crate::arguments::{InspectArgs, ModelArgs};
use crate::error::Error;
use crate::model::Model;
use crate::properties::list_properties;
use crate::table::write_table;

pub fn run(args: &InspectArgs, writer: &mut impl Write) -> Result<(), Error> {
    let model = Model::load(
        &ModelArgs { path: args.model.clone(), ..ModelArgs::default() },
        &Device::flex(),
    )?;
    let mut rows: Vec<_> =
        list_properties(&model).into_iter().map(|(name, value)| vec![name.into(), value]).collect();
    let class_names = model.recognizer.class_names();
    rows.push(vec!["classes".into(), class_names.len().to_string()]);
    rows.extend(class_names.iter().map(|name| vec![String::new(), name.clone()]));
    Ok(write_table(writer, 2, &rows)?)
}
