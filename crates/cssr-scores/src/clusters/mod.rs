//! Clusters embeddings without a cluster count: communities of their nearest-neighbour graph, at the
//! resolution with the best silhouette.

mod louvain;

use burn::tensor::{DType, Device, Tensor};
use cssr_core::Error;
use cssr_kernels::ops::linear::{Activation, FrozenLinear};
use cssr_kernels::ops::rows;
use cssr_kernels::tensor::{create_f32_tensor, read_to_host};

use louvain::{Graph, find_communities};

use crate::nearest::CosineIndex;

const NEIGHBOR_COUNT: usize = 10;
const RESOLUTIONS: [f64; 6] = [0.1, 0.25, 0.5, 1.0, 2.0, 4.0];
/// The members of a smaller community are noise.
const MIN_CLUSTER_SIZE: usize = 5;
/// The search for neighbours is quadratic in the sample count.
const MAX_SAMPLE_COUNT: usize = 50_000;

/// A candidate class.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cluster {
    /// The row indices of its samples, the most typical first.
    pub members: Vec<usize>,
}

/// How well a partition fits each sample.
struct PartitionFit {
    labels: Vec<usize>,
    mean_silhouette: f64,
    /// The mean similarity of each sample to the others of its community.
    cohesions: Vec<f32>,
}

/// Groups `embeddings` `[samples, channels]`, such as those that a recognizer rejected, into
/// candidate classes, largest first. A sample in no cluster is noise. The result is deterministic.
///
/// # Errors
///
/// [`Error::NonFiniteFeatures`], or [`Error::TooManyToCluster`] above 50,000 samples.
pub fn cluster_embeddings(embeddings: Tensor<2>) -> Result<Vec<Cluster>, Error> {
    let [sample_count, channels] = embeddings.dims();
    if sample_count > MAX_SAMPLE_COUNT {
        return Err(Error::TooManyToCluster { sample_count, limit: MAX_SAMPLE_COUNT });
    }
    if sample_count < MIN_CLUSTER_SIZE || channels == 0 {
        return Ok(Vec::new());
    }
    let normalized = rows::l2_normalize(
        embeddings.without_autodiff().to_device(&Device::flex()).cast(DType::F32),
    );
    let norms = read_to_host(rows::squared_norms(normalized.clone()))?;
    if let Some(index) = norms.iter().position(|norm| !norm.is_finite()) {
        return Err(Error::NonFiniteFeatures { index });
    }
    let centered = rows::l2_normalize(normalized.clone() - normalized.mean_dim(0));
    let graph = build_graph(&centered)?;
    let values = read_to_host(centered.clone())?;
    let fits = RESOLUTIONS.map(|resolution| {
        measure_partition(&centered, &values, find_communities(&graph, resolution))
    });
    let fits = fits.into_iter().collect::<Result<Vec<_>, _>>()?;
    let best = fits.into_iter().max_by(|a, b| a.mean_silhouette.total_cmp(&b.mean_silhouette));
    let PartitionFit { labels, cohesions, .. } = best.expect("there are resolutions");

    let mut order: Vec<_> = (0..sample_count).collect();
    order.sort_by(|&a, &b| labels[a].cmp(&labels[b]).then(cohesions[b].total_cmp(&cohesions[a])));
    let communities = order.chunk_by(|&a, &b| labels[a] == labels[b]);
    let mut clusters: Vec<_> = communities
        .filter(|members| members.len() >= MIN_CLUSTER_SIZE)
        .map(|members| Cluster { members: members.into() })
        .collect();
    clusters.sort_by_key(|cluster| std::cmp::Reverse(cluster.members.len()));
    Ok(clusters)
}

/// Links each sample to its nearest neighbours, weighted by the Jaccard index of their neighbourhoods.
fn build_graph(embeddings: &Tensor<2>) -> Result<Graph, Error> {
    let size = (NEIGHBOR_COUNT + 1).min(embeddings.dims()[0] / 2);
    let nearest = CosineIndex::new(embeddings.clone()).search(embeddings, size)?;
    let neighborhoods: Vec<Vec<_>> =
        nearest.iter().map(|row| row.iter().map(|&(_, index)| index).collect()).collect();
    let mut graph = vec![Vec::new(); neighborhoods.len()];
    for (sample, neighbors) in neighborhoods.iter().enumerate() {
        for &other in neighbors {
            // A mutual pair is linked once.
            if other != sample && (other > sample || !neighborhoods[other].contains(&sample)) {
                let shared_count = neighbors
                    .iter()
                    .filter(|index| neighborhoods[other].contains(index))
                    .count()
                    .max(1);
                let weight = shared_count as f64 / (2 * size - shared_count) as f64;
                graph[sample].push((other, weight));
                graph[other].push((sample, weight));
            }
        }
    }
    Ok(graph)
}

/// The silhouette under the cosine distance, whose mean over a community follows from its sum.
fn measure_partition(
    embeddings: &Tensor<2>,
    values: &[f32],
    labels: Vec<usize>,
) -> Result<PartitionFit, Error> {
    let [sample_count, channels] = embeddings.dims();
    let community_count = labels.iter().max().map_or(0, |max| max + 1);
    let mut sizes = vec![0.0_f32; community_count];
    let mut sums = vec![0.0; community_count * channels];
    for (row, &label) in values.chunks(channels).zip(&labels) {
        sizes[label] += 1.0;
        sums[label * channels..].iter_mut().zip(row).for_each(|(sum, value)| *sum += value);
    }
    let layer = FrozenLinear::without_bias(
        create_f32_tensor(sums, [community_count, channels], &Device::flex()).transpose(),
    );
    let similarities = read_to_host(layer.forward(embeddings.clone(), Activation::Identity))?;
    let mut silhouette_sum = 0.0;
    let mut cohesions = Vec::with_capacity(sample_count);
    for (row, &label) in similarities.chunks(community_count).zip(&labels) {
        let cohesion = (row[label] - 1.0) / (sizes[label] - 1.0).max(1.0);
        let others = (0..community_count).filter(|&other| other != label);
        if let Some(nearest) = others.map(|other| row[other] / sizes[other]).reduce(f32::max) {
            silhouette_sum +=
                f64::from((cohesion - nearest) / (1.0 - cohesion.min(nearest)).max(f32::EPSILON));
        }
        cohesions.push(cohesion);
    }
    Ok(PartitionFit { labels, mean_silhouette: silhouette_sum / sample_count as f64, cohesions })
}
