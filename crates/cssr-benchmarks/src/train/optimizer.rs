//! The optimizers and learning rate schedulers of a recipe.

use burn::lr_scheduler::module_lr_scheduler::ModuleLrScheduler;
use burn::lr_scheduler::{LrScheduler, LrSchedulerRecord};
use burn::module::ParamGroup;
use burn::optim::decay::WeightDecayConfig;
use burn::optim::momentum::MomentumConfig;
use burn::optim::{AdjustLrFn, ModuleOptimizer, MuonConfig, SgdConfig};

use crate::recipe::{Recipe, Schedule};

const NEWTON_SCHULZ_STEPS: usize = 3;
/// The key of [`RecipeScheduler::completed_steps`] in a checkpoint.
const COMPLETED_STEPS_KEY: &str = "taken";

fn select_convolution_kernels() -> ParamGroup {
    ParamGroup::from_predicate("kernel")
}

/// Creates SGD, with Muon for the convolution kernels if `recipe.muon` is set.
pub fn create_optimizer(recipe: &Recipe) -> ModuleOptimizer {
    let momentum = MomentumConfig { momentum: recipe.momentum, dampening: 0.0, nesterov: true };
    let sgd = SgdConfig::new()
        .with_momentum((recipe.momentum > 0.0).then(|| momentum.clone()))
        .with_weight_decay(Some(WeightDecayConfig::new(recipe.weight_decay as f32)))
        .init();
    let Some(muon) = recipe.muon else { return sgd };
    let muon_config = MuonConfig::new()
        .with_momentum(momentum)
        .with_weight_decay(Some(WeightDecayConfig::new(muon.weight_decay as f32)))
        .with_ns_steps(NEWTON_SCHULZ_STEPS)
        .with_adjust_lr_fn(AdjustLrFn::MatchRmsAdamW);
    sgd.with_group(select_convolution_kernels(), muon_config.build(), None)
}

/// Creates a scheduler with the same parameter groups as [`create_optimizer`].
pub fn create_scheduler(recipe: &Recipe, steps_per_epoch: usize) -> ModuleLrScheduler {
    let scale_schedule = |peak_learning_rate| RecipeScheduler {
        peak_learning_rate,
        schedule: recipe.schedule.clone(),
        total_steps: (recipe.epochs * steps_per_epoch) as f64,
        completed_steps: 0.0,
    };
    let scheduler = ModuleLrScheduler::new(scale_schedule(recipe.learning_rate));
    let Some(muon) = recipe.muon else { return scheduler };
    scheduler.with_group(select_convolution_kernels(), scale_schedule(muon.learning_rate))
}

#[derive(Clone)]
struct RecipeScheduler {
    peak_learning_rate: f64,
    schedule: Schedule,
    total_steps: f64,
    completed_steps: f64,
}

impl LrScheduler for RecipeScheduler {
    fn step(&mut self) -> f64 {
        self.completed_steps += 1.0;
        let midpoint_progress = (self.completed_steps - 0.5) / self.total_steps;
        self.peak_learning_rate * self.schedule.compute_factor(midpoint_progress)
    }

    fn to_record(&self) -> LrSchedulerRecord {
        LrSchedulerRecord::new().with_scalar(COMPLETED_STEPS_KEY, self.completed_steps)
    }

    fn load_record(&mut self, record: LrSchedulerRecord) {
        self.completed_steps = record.scalar(COMPLETED_STEPS_KEY).unwrap_or(self.completed_steps);
    }
}
