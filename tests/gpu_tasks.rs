//! The launches and allocations of the fused GPU kernels. The counts are global, so this is one test.

use burn::tensor::Tensor;
use cssr::{CssrHeadConfig, CssrLossConfig, DeviceChoice, Recognizer, ScoringConfig};
use cssr_kernels::count_gpu_tasks;
use cssr_workspace::RandomTensors;

/// The first run verifies the kernels, so the second one is counted.
fn count_tasks(work: impl Fn()) -> [usize; 2] {
    work();
    let before = count_gpu_tasks();
    work();
    let after = count_gpu_tasks();
    [0, 1].map(|kind| after[kind] - before[kind])
}

#[test]
fn each_operation_keeps_its_launch_and_allocation_counts() {
    let device = DeviceChoice::Wgpu.open().unwrap();
    // Large enough for every sum to be split into parts.
    let features: Tensor<4> = RandomTensors::new(0, &device).sample_features([20, 32, 4, 4]);
    let config = CssrHeadConfig::paper(32, 6).with_seed(Some(0));
    let head = config.init(&device).unwrap();
    let labels = head.forward(features.clone()).predicted_classes();
    let errors = count_tasks(|| drop(head.errors(features.clone()).into_data()));

    let trainable_head = config.init(&device.clone().autodiff()).unwrap();
    let train = count_tasks(|| {
        let features = features.clone().autodiff().require_grad();
        let output = trainable_head.forward(features.clone());
        let gradients = CssrLossConfig::new().init().forward(output, labels.clone()).backward();
        features.grad(&gradients).unwrap().into_data();
    });

    let batches = || [features.clone()];
    let fitted = Recognizer::fit_with(ScoringConfig::paper(), head, [(features.clone(), labels)]);
    let recognizer =
        fitted.unwrap().normalize(batches()).unwrap().calibrate(batches(), 0.9).unwrap();
    let predict = count_tasks(|| drop(recognizer.predict(features.clone()).unwrap()));
    assert_eq!([errors, train, predict], [[4, 2], [14, 6], [8, 6]]);
}
