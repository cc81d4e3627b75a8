//! The head with Burn's stock optimizers and module operations.

use burn::module::Module;
use burn::optim::{
    AdaGradConfig, AdafactorConfig, AdamConfig, AdamWConfig, AdanConfig, GradientsParams,
    LBFGSConfig, LambConfig, LionConfig, MuonConfig, RmsPropConfig, SgdConfig,
};
use burn::tensor::{Device, Int, Tensor};
use cssr::{CssrHead, CssrLossConfig};
use cssr_workspace::{RandomTensors, compute_max_error, get_test_device, read_f64};

use crate::support::*;

fn sample_separable_batch(device: &Device) -> (Tensor<2>, Tensor<1, Int>) {
    let mut random = RandomTensors::new(0, device);
    let labels = random.sample_labels(BATCH_SIZE, CLASS_COUNT);
    let centers = random.sample_normal([CLASS_COUNT, CHANNELS]).select(0, labels.clone());
    (centers + random.sample_normal([BATCH_SIZE, CHANNELS]) * 0.3, labels)
}

fn compute_loss(head: &CssrHead, (features, labels): (Tensor<2>, Tensor<1, Int>)) -> Tensor<1> {
    CssrLossConfig::new().init().forward(head.forward(features), labels)
}

fn compute_gradients(head: &CssrHead) -> (f64, GradientsParams) {
    let loss = compute_loss(head, sample_separable_batch(&get_test_device()));
    (read_f64(loss.clone())[0], GradientsParams::from_grads(loss.backward(), head))
}

#[test]
fn every_stock_optimizer_lowers_the_loss() {
    for config in [create_default_config().with_latent(8), create_head_config()] {
        let initial = config.init(&get_test_device().autodiff()).unwrap();
        let (initial_loss, _) = compute_gradients(&initial);
        let optimizers = [
            ("SGD", SgdConfig::new().init(), 1.0),
            ("Adam", AdamConfig::new().init(), 0.1),
            ("AdamW", AdamWConfig::new().init(), 0.1),
            ("AdaGrad", AdaGradConfig::new().init(), 0.2),
            ("Adafactor", AdafactorConfig::new().init(), 0.5),
            ("Adan", AdanConfig::new().init(), 0.1),
            ("Lamb", LambConfig::new().init(), 0.3),
            ("Lion", LionConfig::new().init(), 0.05),
            ("Muon", MuonConfig::new().init(), 0.1),
            ("RMSProp", RmsPropConfig::new().init(), 0.01),
        ];
        for (name, mut optimizer, learning_rate) in optimizers {
            let mut head = initial.clone();
            for _ in 0..15 {
                let (_, gradients) = compute_gradients(&head);
                head = optimizer.step(learning_rate, head, gradients);
            }
            let (loss, _) = compute_gradients(&head);
            assert!(
                loss < 0.9 * initial_loss,
                "{name}: from {initial_loss} to {loss} with {config:?}"
            );
        }
        let (head, _) =
            LBFGSConfig::new().init().step(0.1, initial, |head| compute_gradients(&head));
        assert!(compute_gradients(&head).0 < 0.9 * initial_loss, "L-BFGS with {config:?}");
    }
}

#[test]
fn frozen_head_passes_gradients_to_the_features_only() {
    let device = get_test_device().autodiff();
    let trainable = create_default_config().init(&device).unwrap();
    let [expected, actual] =
        [(trainable.clone(), 4), (trainable.no_grad(), 0)].map(|(head, gradient_count)| {
            let (features, labels) = sample_separable_batch(&device);
            let features = features.detach().require_grad();
            let gradients = compute_loss(&head, (features.clone(), labels)).backward();
            let grad_features = read_f64(features.grad(&gradients).unwrap());
            assert_eq!(GradientsParams::from_grads(gradients, &head).len(), gradient_count);
            grad_features
        });
    assert!(compute_max_error(&actual, &expected) < 1e-5);
}

#[test]
fn forked_and_checkpointed_heads_have_the_same_gradients() {
    let compute_head_gradients = |head: CssrHead, device: &Device| {
        let (features, labels) = sample_separable_batch(device);
        let input = features.detach().require_grad();
        let gradients = compute_loss(&head, (input.clone().tanh(), labels)).backward();
        let weights = [&head.encoder, &head.decoder, &head.hybrid.as_ref().unwrap().weight];
        let mut values = weights.map(|weight| read_f64(weight.grad(&gradients).unwrap())).to_vec();
        values.push(read_f64(input.grad(&gradients).unwrap()));
        values
    };
    let device = get_test_device().autodiff();
    let checkpointing = device.clone().gradient_checkpointing();
    let create_head = |device: &Device| create_default_config().init(device).unwrap();
    let expected = compute_head_gradients(create_head(&device), &device);
    for (name, head, device) in [
        ("fork", create_head(&Device::flex().autodiff()).fork(&device), &device),
        ("valid, then train", create_head(&device).valid().train(), &device),
        ("checkpointing", create_head(&checkpointing), &checkpointing),
    ] {
        for (actual, expected) in compute_head_gradients(head, device).iter().zip(&expected) {
            assert!(compute_max_error(actual, expected) < 1e-4, "{name}");
        }
    }
}
