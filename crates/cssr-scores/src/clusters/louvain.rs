//! The Louvain method: communities of a weighted graph that have a high modularity.

use std::collections::BTreeMap;

/// Each node's neighbours and the weights of its edges. An edge is listed at both ends.
pub type Graph = Vec<Vec<(usize, f64)>>;

const MAX_PASS_COUNT: usize = 32;
/// A smaller gain is rounding error, which could move a node back and forth.
const MIN_GAIN: f64 = 1e-9;

/// The community of each node, numbered consecutively from 0. A higher `resolution` gives more.
pub fn find_communities(graph: &Graph, resolution: f64) -> Vec<usize> {
    let mut labels: Vec<_> = (0..graph.len()).collect();
    let mut level = graph.clone();
    loop {
        let (communities, community_count) = move_nodes(&level, resolution);
        labels.iter_mut().for_each(|label| *label = communities[*label]);
        if community_count == level.len() {
            return labels;
        }
        let mut merged = vec![BTreeMap::new(); community_count];
        for (edges, &community) in level.iter().zip(&communities) {
            edges.iter().for_each(|&(other, weight)| {
                *merged[community].entry(communities[other]).or_insert(0.0) += weight
            });
        }
        level = merged.into_iter().map(Vec::from_iter).collect();
    }
}

/// Moves each node to the neighbouring community that raises the modularity most, until none moves.
fn move_nodes(graph: &Graph, resolution: f64) -> (Vec<usize>, usize) {
    let degrees: Vec<f64> =
        graph.iter().map(|edges| edges.iter().map(|&(_, weight)| weight).sum()).collect();
    let total_degree = degrees.iter().sum::<f64>().max(f64::MIN_POSITIVE);
    let mut communities: Vec<_> = (0..graph.len()).collect();
    let mut community_degrees = degrees.clone();
    let mut link_weights = vec![0.0; graph.len()];
    for _ in 0..MAX_PASS_COUNT {
        let mut has_moved = false;
        for (node, edges) in graph.iter().enumerate() {
            let edges = || edges.iter().filter(|&&(other, _)| other != node);
            let current = communities[node];
            community_degrees[current] -= degrees[node];
            edges().for_each(|&(other, weight)| link_weights[communities[other]] += weight);
            let compute_gain = |community: usize| {
                link_weights[community]
                    - resolution * degrees[node] * community_degrees[community] / total_degree
            };
            let candidates = edges().map(|&(other, _)| communities[other]);
            let best = candidates.fold(current, |best, other| {
                if compute_gain(other) > compute_gain(best) + MIN_GAIN { other } else { best }
            });
            edges().for_each(|&(other, _)| link_weights[communities[other]] = 0.0);
            community_degrees[best] += degrees[node];
            communities[node] = best;
            has_moved |= best != current;
        }
        if !has_moved {
            break;
        }
    }
    let mut indices = BTreeMap::new();
    for community in &mut communities {
        let next_index = indices.len();
        *community = *indices.entry(*community).or_insert(next_index);
    }
    (communities, indices.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ring_of_cliques_splits_into_the_cliques() {
        let mut graph: Graph = (0..30)
            .map(|node| {
                (0..30)
                    .filter(|&other| other != node && other / 5 == node / 5)
                    .map(|other| (other, 1.0))
                    .collect()
            })
            .collect();
        for node in (4..30).step_by(5) {
            graph[node].push(((node + 1) % 30, 1.0));
            graph[(node + 1) % 30].push((node, 1.0));
        }
        assert_eq!(find_communities(&graph, 1.0), (0..30).map(|node| node / 5).collect::<Vec<_>>());
        assert_eq!(find_communities(&graph, 0.01), [0; 30]);
    }
}
