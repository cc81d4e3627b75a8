//! Checkpoints that a run can resume from after being killed at any point.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use burn::lr_scheduler::LrSchedulerRecord;
use burn::module::Module;
use burn::optim::OptimizerRecord;
use burn::store::ModuleRecord;
use burn::train::checkpoint::{
    Checkpoint, Checkpointer, CheckpointerError, CheckpointingAction, CheckpointingStrategy,
};
use burn::train::metric::store::EventStoreClient;
use cssr_pretrained::write_atomically;
use serde_json::{Map, Value};

use crate::error::Error;

const INPUTS_FILE: &str = "inputs.json";
const RESTART_REMEDY: &str = "delete the checkpoints to restart the training";

/// A record that is stored as one of a checkpoint's three files.
pub trait CheckpointRecord: Checkpoint {
    const EXTENSION: &str;
}

impl CheckpointRecord for ModuleRecord {
    const EXTENSION: &str = "network";
}

impl CheckpointRecord for OptimizerRecord {
    const EXTENSION: &str = "optimizer";
}

impl CheckpointRecord for LrSchedulerRecord {
    const EXTENSION: &str = "schedule";
}

/// Writes each record atomically, to a file named `EPOCH.EXTENSION`.
#[derive(Clone)]
pub struct AtomicCheckpointer {
    directory: PathBuf,
}

impl AtomicCheckpointer {
    pub fn new(directory: &Path) -> Result<Self, Error> {
        std::fs::create_dir_all(directory).map_err(Error::from_write(directory))?;
        Ok(Self { directory: directory.to_owned() })
    }

    /// Finds the last epoch that has all three files, and checks that they load, because Burn's
    /// learner panics on a corrupt one.
    pub fn find_last_epoch(&self, model: &impl Module) -> Result<Option<usize>, Error> {
        let entries =
            std::fs::read_dir(&self.directory).map_err(Error::from_write(&self.directory))?;
        let epochs =
            entries.filter_map(|entry| entry.ok()?.path().file_stem()?.to_str()?.parse().ok());
        let get_paths = |epoch: usize| {
            [
                self.get_path::<ModuleRecord>(epoch),
                self.get_path::<OptimizerRecord>(epoch),
                self.get_path::<LrSchedulerRecord>(epoch),
            ]
        };
        let Some(epoch) =
            epochs.filter(|&epoch| get_paths(epoch).iter().all(|path| path.is_file())).max()
        else {
            return Ok(None);
        };
        let [model_path, optimizer_path, scheduler_path] = get_paths(epoch);
        model
            .clone()
            .try_load_file(&model_path)
            .map_err(Error::from_file(&model_path, RESTART_REMEDY))?;
        OptimizerRecord::load(&optimizer_path)
            .map_err(Error::from_file(&optimizer_path, RESTART_REMEDY))?;
        LrSchedulerRecord::load(&scheduler_path)
            .map_err(Error::from_file(&scheduler_path, RESTART_REMEDY))?;
        Ok(Some(epoch))
    }

    /// Records the `inputs` of a training that starts from its first epoch.
    pub fn write_inputs(&self, inputs: &Value) -> Result<(), Error> {
        let path = self.directory.join(INPUTS_FILE);
        write_atomically(&path, format!("{inputs:#}\n").as_bytes())
            .map_err(Error::from_write(&path))
    }

    /// Checks that the checkpoints were trained on the same `inputs`.
    pub fn check_inputs(&self, inputs: &Value) -> Result<(), Error> {
        let path = self.directory.join(INPUTS_FILE);
        let bytes = std::fs::read(&path).map_err(Error::from_file(&path, RESTART_REMEDY))?;
        let recorded: Map<String, Value> =
            serde_json::from_slice(&bytes).map_err(Error::from_file(&path, RESTART_REMEDY))?;
        for (key, expected) in &recorded {
            let actual = &inputs[key];
            if actual != expected {
                let cause = format!("`{key}` mismatch: expected {expected}, got {actual}");
                return Err(Error::File { path, cause, remedy: RESTART_REMEDY });
            }
        }
        Ok(())
    }

    fn get_path<R: CheckpointRecord>(&self, epoch: usize) -> PathBuf {
        self.directory.join(format!("{epoch}.{}", R::EXTENSION))
    }
}

impl<R: CheckpointRecord> Checkpointer<R> for AtomicCheckpointer {
    fn save(&self, epoch: usize, record: R) -> Result<(), CheckpointerError> {
        let bytes = record.checkpoint_into_bytes().map_err(CheckpointerError::Record)?;
        write_atomically(&self.get_path::<R>(epoch), &bytes).map_err(CheckpointerError::IOError)
    }

    fn delete(&self, epoch: usize) -> Result<(), CheckpointerError> {
        std::fs::remove_file(self.get_path::<R>(epoch)).map_err(CheckpointerError::IOError)
    }

    fn restore(&self, epoch: usize) -> Result<R, CheckpointerError> {
        R::load(self.get_path::<R>(epoch))
    }
}

/// Saves at most once per `interval` of wall-clock time, so that I/O does not dominate short epochs.
pub struct IntervalCheckpointStrategy {
    interval: Duration,
    last_save_time: Instant,
    /// The last two saved epochs, older first. The three files are written independently, so the
    /// older checkpoint is retained until the newer one is certain to be complete.
    retained_epochs: [Option<usize>; 2],
}

impl IntervalCheckpointStrategy {
    pub fn new(interval: Duration, resumed_epoch: Option<usize>) -> Self {
        Self { interval, last_save_time: Instant::now(), retained_epochs: [None, resumed_epoch] }
    }
}

impl CheckpointingStrategy for IntervalCheckpointStrategy {
    fn checkpointing(&mut self, epoch: usize, _: &EventStoreClient) -> Vec<CheckpointingAction> {
        if self.last_save_time.elapsed() < self.interval {
            return Vec::new();
        }
        let [oldest_epoch, previous_epoch] = self.retained_epochs;
        self.last_save_time = Instant::now();
        self.retained_epochs = [previous_epoch, Some(epoch)];
        let mut actions = vec![CheckpointingAction::Save];
        actions.extend(oldest_epoch.map(CheckpointingAction::Delete));
        actions
    }
}
