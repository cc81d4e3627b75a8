//! The scores of embeddings against `f64` implementations of the formulas in `docs/method.md`.

use std::collections::BTreeSet;

use burn::tensor::{Tensor, TensorData};
use cssr::scores::ScorerFitter;
use cssr::{Head, LinearHeadConfig, Recognizer, Score, ScoringConfig};

use cssr_workspace::{
    compute_max_error, compute_residuals, get_test_device, multiply_vector_matrix, read_f64,
    uses_tensor_cores,
};
use safetensors::{Dtype, SafeTensors};

use crate::support::*;

type Matrix = Vec<Vec<f64>>;

fn compute_dot(lhs: &[f64], rhs: &[f64]) -> f64 {
    lhs.iter().zip(rhs).map(|(lhs, rhs)| lhs * rhs).sum()
}

fn subtract_vectors(lhs: &[f64], rhs: &[f64]) -> Vec<f64> {
    lhs.iter().zip(rhs).map(|(lhs, rhs)| lhs - rhs).collect()
}

fn compute_squared_norm(vector: &[f64]) -> f64 {
    compute_dot(vector, vector)
}

fn compute_squared_distance(lhs: &[f64], rhs: &[f64]) -> f64 {
    compute_squared_norm(&subtract_vectors(lhs, rhs))
}

fn l2_normalize(vector: &[f64]) -> Vec<f64> {
    let norm = compute_squared_norm(vector).sqrt();
    vector.iter().map(|value| value / norm).collect()
}

fn sort_ascending(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values
}

/// The L2-normalised mean pixel of each sample of [`sample_features`].
fn sample_embeddings(seed: u64) -> Matrix {
    let pooled = read_f64(sample_features(seed).flatten::<3>(2, 3).mean_dim(2));
    pooled.chunks(CHANNELS).map(l2_normalize).collect()
}

/// The embeddings of the seeds 1 and 2, labelled by `head`.
fn sample_training_set(head: &Head) -> (Matrix, Vec<usize>) {
    let labels = [1, 2].map(|seed| label_features(head, sample_features(seed)).1);
    let labels = Tensor::cat(labels.into(), 0).into_data();
    let train = [sample_embeddings(1), sample_embeddings(2)].concat();
    (train, labels.iter::<i64>().map(|label| label as usize).collect())
}

/// Solves `matrix · x = rhs` by Gauss–Jordan elimination. `matrix` must be positive definite.
fn solve_system(mut matrix: Matrix, rhs: &[f64]) -> Vec<f64> {
    matrix.iter_mut().zip(rhs).for_each(|(row, &value)| row.push(value));
    for index in 0..rhs.len() {
        let pivot = matrix[index][index];
        let pivot_row: Vec<_> = matrix[index].iter().map(|value| value / pivot).collect();
        for row in &mut matrix {
            let factor = row[index];
            for (value, pivot_value) in row.iter_mut().zip(&pivot_row) {
                *value -= factor * pivot_value;
            }
        }
        matrix[index] = pivot_row;
    }
    matrix.iter().map(|row| row[rhs.len()]).collect()
}

/// The class means, and the pooled covariance plus `shrinkage` times its mean eigenvalue.
fn fit_gaussians(train: &[Vec<f64>], labels: &[usize], shrinkage: f64) -> [Matrix; 2] {
    let compute_class_mean = |class: usize| -> Vec<f64> {
        let members = train.iter().zip(labels).filter(|&(_, &label)| label == class);
        (0..CHANNELS)
            .map(|channel| compute_mean(members.clone().map(|(row, _)| row[channel])))
            .collect()
    };
    let class_means: Matrix = (0..=*labels.iter().max().unwrap()).map(compute_class_mean).collect();
    let centered: Matrix = (train.iter().zip(labels))
        .map(|(row, &label)| subtract_vectors(row, &class_means[label]))
        .collect();
    let trace = compute_mean(centered.iter().map(|row| compute_squared_norm(row)));
    let shrinkage = shrinkage * trace / CHANNELS as f64;
    let compute_entry = |i: usize, j: usize| {
        compute_mean(centered.iter().map(|row| row[i] * row[j])) + shrinkage * f64::from(i == j)
    };
    let covariance: Matrix =
        (0..CHANNELS).map(|i| (0..CHANNELS).map(|j| compute_entry(i, j)).collect()).collect();
    [class_means, covariance]
}

/// The squared distance from `query` to the nearest class mean, under the pooled covariance.
fn compute_mahalanobis(train: &[Vec<f64>], labels: &[usize], query: &[f64]) -> f64 {
    let [class_means, covariance] = fit_gaussians(train, labels, 0.01);
    let distances = class_means.iter().map(|class_mean| {
        let difference = subtract_vectors(query, class_mean);
        compute_dot(&difference, &solve_system(covariance.clone(), &difference))
    });
    sort_ascending(distances)[0]
}

#[test]
fn recommended_scores_of_merged_shards_match_their_formulas() {
    let head: Head = create_default_config().init(&get_test_device()).unwrap().into();
    let [mut first_shard, second_shard] = [1, 2].map(|seed| {
        let mut fitter = ScorerFitter::new(head.clone(), ScoringConfig::recommended()).unwrap();
        let (features, labels) = label_features(&head, sample_features(seed));
        fitter.add(features, labels).unwrap();
        fitter
    });
    first_shard.merge(&second_shard).unwrap();
    let scores = first_shard.finish().unwrap().score(sample_features(3)).unwrap();

    let (train, labels) = sample_training_set(&head);
    let [_, covariance] = fit_gaussians(&train, &labels, 1.0);
    let [means, _] = fit_gaussians(&train, &[0; 2 * BATCH_SIZE], 1.0);
    // The squared distance between whitened, normalised vectors, from their inner products.
    let compute_product = |lhs: &[f64], rhs: &[f64]| {
        let solved = solve_system(covariance.clone(), &subtract_vectors(rhs, &means[0]));
        compute_dot(&subtract_vectors(lhs, &means[0]), &solved)
    };
    let compute_distances = |query: &Vec<f64>| -> Vec<f64> {
        let compute_cosine = |row: &Vec<f64>| {
            compute_product(query, row)
                / (compute_product(query, query) * compute_product(row, row)).sqrt()
        };
        train.iter().map(|row| 2.0 - 2.0 * compute_cosine(row)).collect()
    };
    let pairwise: Matrix = train.iter().map(compute_distances).collect();
    let scale = compute_mean(pairwise.concat());
    let compute_kernel = |distances: &Vec<f64>| -> Vec<f64> {
        distances.iter().map(|distance| (-1.5 * distance / scale).exp()).collect()
    };
    let mut system: Matrix = pairwise.iter().map(compute_kernel).collect();
    for (index, label) in labels.iter().enumerate() {
        let class_size = labels.iter().filter(|&other| other == label).count();
        system[index][index] +=
            0.1 * ((class_size * CLASS_COUNT) as f64 / labels.len() as f64).sqrt();
    }
    let solve_class = |class| {
        solve_system(
            system.clone(),
            &labels.iter().map(|&label| f64::from(label == class)).collect::<Vec<_>>(),
        )
    };
    let weights: Matrix = (0..CLASS_COUNT).map(solve_class).collect();
    let radii: Vec<_> = pairwise
        .iter()
        .map(|row| compute_mean(sort_ascending(row.iter().copied())[1..4].to_vec()) / scale)
        .collect();

    let logits = read_f64(head.forward(sample_features(3)).mean_logits());
    for (sample, (query, logits)) in
        sample_embeddings(3).iter().zip(logits.chunks(CLASS_COUNT)).enumerate()
    {
        let distances = compute_distances(query);
        let outputs: Vec<_> =
            weights.iter().map(|column| compute_dot(column, &compute_kernel(&distances))).collect();
        let terms = sort_ascending(
            distances.iter().zip(&radii).map(|(distance, radius)| distance / scale / radius.sqrt()),
        );
        let expected = [
            compute_squared_norm(&outputs).sqrt(),
            0.1 * terms[..10].iter().map(|term| (-10.0 * term).exp()).sum::<f64>().ln(),
            logits.iter().copied().fold(f64::MIN, f64::max) - compute_mean(logits.to_vec()),
            -compute_product(query, query).ln(),
        ];
        let actual = [0, 1, 2, 3].map(|column| scores.columns[column][sample]);
        assert!(compute_max_error(&actual, &expected) < 5e-3, "{actual:?} != {expected:?}");
        let get_evidence = |class: usize| logits[class] + 10.0 * outputs[class];
        let predicted = scores.predicted_classes[sample];
        assert!((0..CLASS_COUNT).all(|class| get_evidence(class) < get_evidence(predicted) + 0.05));
    }
}

#[test]
fn baselines_of_merged_shards_match_their_formulas() {
    // The last class has no samples.
    let weight = sample_normal(0, [CHANNELS, CLASS_COUNT + 1]);
    let weight = weight.clone() - weight.mean_dim(0);
    let bias = Tensor::from_floats([0.0, 0.0, 0.0, -100.0], &get_test_device());
    let head: Head =
        LinearHeadConfig::new(CHANNELS, CLASS_COUNT + 1).init_with(weight, bias).unwrap().into();
    let config = ScoringConfig::only(Score::Energy)
        .with_weight(Score::NearestNeighbor, 1.0)
        .with_weight(Score::Mahalanobis, 1.0)
        .with_weight(Score::RelativeMahalanobis, 1.0)
        .with_neighbors(3);
    let [mut first_shard, second_shard] = [1, 2].map(|seed| {
        let mut fitter = ScorerFitter::new(head.clone(), config.clone()).unwrap();
        let (features, labels) = label_features(&head, sample_features(seed));
        fitter.add(features, labels).unwrap();
        fitter
    });
    first_shard.merge(&second_shard).unwrap();
    let columns = first_shard.finish().unwrap().score(sample_features(3)).unwrap().columns;

    let (train, labels) = sample_training_set(&head);
    let queries = sample_embeddings(3);
    let score_queries = |score_query: &dyn Fn(&[f64]) -> f64| -> Vec<f64> {
        queries.iter().map(|query| score_query(query)).collect()
    };
    let logits = read_f64(head.forward(sample_features(3)).mean_logits());
    let expected_columns = [
        (logits.chunks(CLASS_COUNT + 1))
            .map(|row| row.iter().map(|logit| logit.exp()).sum::<f64>().ln())
            .collect(),
        score_queries(&|query| {
            -sort_ascending(train.iter().map(|row| compute_squared_distance(query, row)))[2].sqrt()
        }),
        score_queries(&|query| -compute_mahalanobis(&train, &labels, query)),
        score_queries(&|query| {
            compute_mahalanobis(&train, &[0; 2 * BATCH_SIZE], query)
                - compute_mahalanobis(&train, &labels, query)
        }),
    ];
    assert_eq!(columns.len(), expected_columns.len());
    for ((score, actual), expected) in config.scores().iter().zip(columns).zip(expected_columns) {
        assert!(compute_max_error(&actual, &expected) < 1e-3, "{score}");
    }
}

#[test]
fn neighbor_bank_is_capped_and_independent_of_batch_order() {
    let config = ScoringConfig::only(Score::NearestNeighbor).with_neighbors(1).with_bank_limit(25);
    let [scores, reversed_order_scores] = [[1, 2], [2, 1]].map(|seeds| {
        let fitted =
            Recognizer::fit_with(config.clone(), create_head(), seeds.map(sample_batch)).unwrap();
        let train = Tensor::cat(vec![sample_features(1), sample_features(2)], 0);
        fitted.scorer().score(train).unwrap().columns.remove(0)
    });
    assert_eq!(scores, reversed_order_scores);
    assert_eq!(scores.iter().filter(|&&score| score > -0.01).count(), 25);
}

#[test]
fn batches_split_among_threads_match_small_batches() {
    const DIMENSION: usize = 130;
    let config = ScoringConfig::only(Score::NearestNeighbor)
        .with_weight(Score::Mahalanobis, 1.0)
        .with_bank_limit(2500);
    let head = LinearHeadConfig::new(DIMENSION, CLASS_COUNT).init(&get_test_device()).unwrap();
    let train = sample_normal(0, [4000, DIMENSION]);
    let labels = head.forward(train.clone()).predicted_classes();
    let fit_and_score = |batch_count: usize| {
        let label_batches = labels.clone().chunk(batch_count, 0);
        let batches = train.clone().chunk(batch_count, 0).into_iter().zip(label_batches);
        let fitted = Recognizer::fit_with(config.clone(), head.clone(), batches).unwrap();
        fitted.scorer().score(sample_normal(1, [50, DIMENSION])).unwrap().columns
    };
    let expected_columns = fit_and_score(100);
    for batch_count in [1, 8] {
        for (actual, expected) in fit_and_score(batch_count).iter().zip(&expected_columns) {
            assert!(compute_max_error(actual, expected) < 1e-5, "{batch_count} batches");
        }
    }
}

#[test]
fn kernel_ridge_and_local_distance_match_their_formulas() {
    let device = get_test_device();
    let train = sample_embeddings(1);
    let queries = sample_embeddings(2);
    let labels = [0_usize, 1, 2, 0, 0].repeat(8);
    let class_sizes = [24.0_f64, 8.0, 8.0];
    let create_tensor = |rows: &[Vec<f64>]| {
        Tensor::<2>::from_data(TensorData::new(rows.concat(), [BATCH_SIZE, CHANNELS]), &device)
    };
    let config = cssr::FrozenConfig::new().with_same_subjects(true);
    let recognizer = config.fit(create_tensor(&train), &labels, &device).unwrap();
    let scores = recognizer.scorer().score(create_tensor(&queries)).unwrap();

    let mean_squared_distance = compute_mean(
        train.iter().flat_map(|lhs| train.iter().map(|rhs| compute_squared_distance(lhs, rhs))),
    );
    let compute_delta =
        |lhs: &[f64], rhs: &[f64]| compute_squared_distance(lhs, rhs) / mean_squared_distance;
    // The output for `class` at `query` of a regression on all samples but `left_out`.
    let predict_ridge = |class: usize, left_out: Option<usize>, query: &[f64]| {
        let indices: Vec<_> = (0..BATCH_SIZE).filter(|&index| Some(index) != left_out).collect();
        let compute_kernel_row = |vector: &[f64]| -> Vec<f64> {
            let deltas = indices.iter().map(|&index| compute_delta(vector, &train[index]));
            deltas.map(|delta| (-1.5 * delta).exp()).collect()
        };
        let mut system: Matrix =
            indices.iter().map(|&index| compute_kernel_row(&train[index])).collect();
        for (row, &index) in indices.iter().enumerate() {
            let relative_size = CLASS_COUNT as f64 * class_sizes[labels[index]] / BATCH_SIZE as f64;
            system[row][row] += 0.1 * relative_size.sqrt();
        }
        let targets: Vec<_> =
            indices.iter().map(|&index| f64::from(labels[index] == class)).collect();
        compute_dot(&compute_kernel_row(query), &solve_system(system, &targets))
    };
    let log_responses = [0, 1, 2].map(|class: usize| {
        let responses = (0..BATCH_SIZE)
            .filter(|&index| labels[index] == class)
            .map(|index| predict_ridge(class, Some(index), &train[index]));
        compute_mean(responses).max(0.02).ln()
    });
    // The log responses are shrunk towards their weighted regression on the rarity.
    let weights = class_sizes.map(|size| size / (size + 5.0));
    let rarities = class_sizes.map(|size| size.powf(-0.3));
    let average = |values: &[f64]| compute_dot(values, &weights) / weights.iter().sum::<f64>();
    let centered = rarities.map(|rarity| rarity - average(&rarities));
    let weighted = [0, 1, 2].map(|class: usize| weights[class] * centered[class]);
    let slope = compute_dot(&weighted, &log_responses) / (compute_dot(&weighted, &centered) + 1e-3);
    let responses = [0, 1, 2].map(|class: usize| {
        let prior = average(&log_responses) + slope.min(0.0) * centered[class];
        (prior + weights[class] * (log_responses[class] - prior)).exp()
    });
    // No training sample has a near duplicate, so only the sample itself is skipped.
    let compute_radius = |sample: &[f64]| {
        let deltas = sort_ascending(train.iter().map(|row| compute_delta(sample, row)));
        compute_mean(deltas.into_iter().skip(1).take(3))
    };

    let mut kernel_ridge_scores = Vec::new();
    let mut local_distance_scores = Vec::new();
    for (query, &predicted_class) in queries.iter().zip(&scores.predicted_classes) {
        let scale_outputs = |exponent: f64| {
            [0, 1, 2].map(|class: usize| {
                predict_ridge(class, None, query) / responses[class].powf(exponent)
            })
        };
        let outputs = scale_outputs(0.75);
        assert!(outputs.iter().all(|&output| output < outputs[predicted_class] + 0.01));
        kernel_ridge_scores.push(compute_squared_norm(&scale_outputs(0.5)).sqrt());

        let distances = sort_ascending(
            train.iter().map(|row| compute_delta(query, row) / compute_radius(row).sqrt()),
        );
        let sum: f64 = distances[..10].iter().map(|distance| (-distance / 0.1).exp()).sum();
        local_distance_scores.push(0.1 * sum.ln());
    }
    assert!(compute_max_error(&scores.columns[0], &kernel_ridge_scores) < 5e-3);
    assert!(compute_max_error(&scores.columns[1], &local_distance_scores) < 1e-3);
}

#[test]
fn relative_reconstruction_matches_its_formula() {
    let bytes = std::fs::read(MODEL_V2_PATH).unwrap();
    let tensors = SafeTensors::deserialize(&bytes).unwrap();
    let read_tensor = |name: &str| -> Vec<f64> {
        let view = tensors.tensor(name).unwrap();
        assert_eq!(view.dtype(), Dtype::F32);
        let (elements, _) = view.data().as_chunks::<4>();
        elements.iter().map(|&element| f64::from(f32::from_le_bytes(element))).collect()
    };
    let encoder = read_tensor("encoder");
    let decoder = read_tensor("decoder");
    let whitening = read_tensor("space.whitening");
    let mean = read_tensor("space.centre");
    let scale = read_tensor("space.gain")[0];
    let dimension = mean.len();

    let recognizer = Recognizer::load(MODEL_V2_PATH, &get_test_device()).unwrap();
    let class_count = recognizer.class_names().len();
    let scores = recognizer.scorer().config().scores();
    let column = scores.iter().position(|&score| score == Score::RelativeReconstruction).unwrap();
    let embeddings = sample_normal(0, [50, dimension]);
    let predictions = recognizer.predict(embeddings.clone()).unwrap();
    let actual: Vec<_> = predictions.iter().map(|prediction| prediction.parts()[column]).collect();

    let mut expected = Vec::new();
    let mut argmin_classes = BTreeSet::new();
    for embedding in read_f64(embeddings).chunks(dimension) {
        let whitened = l2_normalize(&multiply_vector_matrix(&l2_normalize(embedding), &whitening));
        let input: Vec<_> =
            subtract_vectors(&whitened, &mean).iter().map(|value| value * scale).collect();
        let residuals = compute_residuals(&input, &encoder, &decoder, class_count);
        let errors = residuals.iter().map(|residual| compute_squared_norm(residual));
        let (class, min_error) = errors.enumerate().min_by(|a, b| a.1.total_cmp(&b.1)).unwrap();
        argmin_classes.insert(class);
        let normalizer = 4.0 * dimension as f64;
        let relative_squared_norm = compute_squared_norm(&input) / normalizer;
        expected.push(-(min_error / normalizer) / relative_squared_norm.powf(0.75));
    }
    assert_eq!(argmin_classes.len(), class_count, "the samples must cover every class");
    let error = compute_max_error(&actual, &expected);
    assert!(error < if uses_tensor_cores() { 5e-3 } else { 1e-4 }, "relative error {error:.1e}");
}
