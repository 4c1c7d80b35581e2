//! The RFC 6962 Merkle tree over the log's lines. Nothing here does I/O.

use std::ops::Range;

use aegis_common::digest::Digest;
use aegis_common::error::Result;
use base64::prelude::*;

pub fn hash_leaf(line: &[u8]) -> Digest {
    Digest::hash_parts(&[&[0], line])
}

fn hash_node(left: &Digest, right: &Digest) -> Digest {
    Digest::hash_parts(&[&[1], &left.0, &right.0])
}

/// The roots of a tree's complete subtrees, largest first, which suffice to extend it.
#[derive(Clone, Default, PartialEq, Debug)]
pub struct Frontier {
    size: u64,
    nodes: Vec<Digest>,
}

impl Frontier {
    pub fn decode(size: u64, text: &str) -> Option<Self> {
        let bytes = BASE64_STANDARD.decode(text).ok().filter(|bytes| bytes.len() == 32 * size.count_ones() as usize)?;
        Some(Self { size, nodes: bytes.as_chunks().0.iter().copied().map(Digest).collect() })
    }

    pub fn encode(&self) -> String {
        BASE64_STANDARD.encode(self.nodes.iter().flat_map(|node| node.0).collect::<Vec<_>>())
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn push(&mut self, leaf: Digest) {
        let unmerged_count = self.nodes.len() - self.size.trailing_ones() as usize;
        let merged_node = self.nodes.drain(unmerged_count..).rfold(leaf, |right, left| hash_node(&left, &right));
        self.nodes.push(merged_node);
        self.size += 1;
    }

    pub fn root(&self) -> Digest {
        let nodes = self.nodes.iter().copied().rev();
        nodes.reduce(|right, left| hash_node(&left, &right)).unwrap_or_else(|| Digest::hash([]))
    }

    /// The subtrees from leaf `start` on. `start` must be the first leaf of one of them.
    fn get_nodes_from(&self, start: u64) -> &[Digest] {
        &self.nodes[start.count_ones() as usize..]
    }
}

/// Returns the tree before the leaf at an index, and that leaf's hash.
pub trait LeafSource: Fn(u64) -> Result<(Frontier, Digest)> {}
impl<F: Fn(u64) -> Result<(Frontier, Digest)>> LeafSource for F {}

/// RFC 6962, section 2.1.1. Reads no leaf before `index`.
pub fn prove_inclusion(index: u64, size: u64, read_leaf: impl LeafSource) -> Result<Vec<Digest>> {
    let (preceding_tree, _) = read_leaf(index)?;
    compute_inclusion_path(index, size)
        .into_iter()
        .map(|range| hash_range(range, &preceding_tree, &read_leaf))
        .collect()
}

pub fn check_inclusion(leaf: Digest, index: u64, size: u64, proof: &[Digest], root: &Digest) -> bool {
    let path = compute_inclusion_path(index, size);
    let hash_with_sibling = |hash, (range, sibling): (&Range<u64>, _)| match range.start < index {
        true => hash_node(sibling, &hash),
        false => hash_node(&hash, sibling),
    };
    index < size && path.len() == proof.len() && path.iter().zip(proof).fold(leaf, hash_with_sibling) == *root
}

/// RFC 6962, section 2.1.2. Reads no leaf before `old_size`.
pub fn prove_consistency(old_size: u64, size: u64, read_leaf: impl LeafSource) -> Result<Vec<Digest>> {
    if old_size == 0 || old_size >= size {
        return Ok(Vec::new());
    }
    // The proof is the path up from the old tree's last subtree, preceded by that subtree unless it is the old root.
    let (old_tree, _) = read_leaf(old_size)?;
    let height = old_size.trailing_zeros();
    let last_subtree = (!old_size.is_power_of_two()).then(|| old_size - (1 << height)..old_size);
    let path = compute_inclusion_path(old_size - 1, size).into_iter().skip(height as usize);
    last_subtree.into_iter().chain(path).map(|range| hash_range(range, &old_tree, &read_leaf)).collect()
}

/// The leaf range of each sibling on the path from the leaf `index` to the root.
fn compute_inclusion_path(index: u64, size: u64) -> Vec<Range<u64>> {
    let (mut range, mut path) = (0..size, Vec::new());
    while range.end - range.start > 1 {
        let split_index = range.start + (1 << (range.end - range.start - 1).ilog2());
        let (left, right) = (range.start..split_index, split_index..range.end);
        let sibling;
        (range, sibling) = if index < split_index { (left, right) } else { (right, left) };
        path.push(sibling);
    }
    path.reverse();
    path
}

fn hash_range(range: Range<u64>, prefix_tree: &Frontier, read_leaf: &impl LeafSource) -> Result<Digest> {
    if range.end <= prefix_tree.size {
        return Ok(prefix_tree.get_nodes_from(range.start)[0]);
    }
    let (preceding_tree, leaf) = read_leaf(range.end - 1)?;
    Ok(preceding_tree.get_nodes_from(range.start).iter().rfold(leaf, |right, left| hash_node(left, &right)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_leaf(index: u64) -> Digest {
        hash_leaf(&index.to_be_bytes())
    }

    fn build_tree(size: u64) -> Frontier {
        let mut tree = Frontier::default();
        (0..size).for_each(|index| tree.push(create_leaf(index)));
        tree
    }

    fn create_leaf_source(first_index: u64) -> impl LeafSource {
        move |index| {
            assert!(index >= first_index, "read leaf {index}, which may have been pruned");
            Ok((build_tree(index), create_leaf(index)))
        }
    }

    /// MTH as the RFC defines it.
    fn compute_tree_hash(start: u64, end: u64) -> Digest {
        if end - start == 1 {
            return create_leaf(start);
        }
        let split_index = start + (end - start).next_power_of_two() / 2;
        hash_node(&compute_tree_hash(start, split_index), &compute_tree_hash(split_index, end))
    }

    /// SUBPROOF as the RFC defines it.
    fn compute_subproof(old_size: u64, start: u64, end: u64) -> Vec<Digest> {
        if old_size == end {
            return if start == 0 { vec![] } else { vec![compute_tree_hash(start, end)] };
        }
        let split_index = start + (end - start).next_power_of_two() / 2;
        match old_size <= split_index {
            true => {
                [compute_subproof(old_size, start, split_index), vec![compute_tree_hash(split_index, end)]].concat()
            }
            false => {
                [compute_subproof(old_size, split_index, end), vec![compute_tree_hash(start, split_index)]].concat()
            }
        }
    }

    #[test]
    fn proves_every_leaf_and_rejects_every_corrupted_hash() {
        for size in 1..=34 {
            let root = build_tree(size).root();
            assert_eq!(root, compute_tree_hash(0, size));
            assert_eq!(Frontier::decode(size, &build_tree(size).encode()), Some(build_tree(size)));
            for index in 0..size {
                let proof = prove_inclusion(index, size, create_leaf_source(index)).unwrap();
                assert!(check_inclusion(create_leaf(index), index, size, &proof, &root));
                assert!(!check_inclusion(create_leaf(index), index + 1, size, &proof, &root));
                for corrupted_index in 0..proof.len() {
                    let mut proof = proof.clone();
                    proof[corrupted_index].0[0] ^= 1;
                    assert!(!check_inclusion(create_leaf(index), index, size, &proof, &root));
                }
            }
        }
    }

    #[test]
    fn consistency_proofs_match_the_rfc() {
        for size in 1..=34 {
            for old_size in 1..=size {
                assert_eq!(
                    prove_consistency(old_size, size, create_leaf_source(old_size)).unwrap(),
                    compute_subproof(old_size, 0, size)
                );
            }
        }
    }
}
