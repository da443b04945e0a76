//! A hash map whose copies share their memory: a clone is one pointer, and a write copies only
//! the few small nodes above its key.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::{Arc, LazyLock};

const LEAF_SIZE: usize = 8;
const BITS_PER_LEVEL: u32 = 4;
const WIDTH: usize = 1 << BITS_PER_LEVEL;

/// Tenants choose the keys, so they must not be able to predict the hashes.
static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

#[derive(Clone)]
pub(crate) enum SharedMap<K, V> {
    Leaf(Arc<[(K, V)]>),
    Branch(Arc<[SharedMap<K, V>; WIDTH]>),
}

impl<K: Clone + Eq + Hash, V: Clone> SharedMap<K, V> {
    pub fn new() -> Self {
        Self::Leaf(Arc::default())
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Leaf(pairs) if pairs.is_empty())
    }

    pub fn get<Q: Eq + Hash + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        // Most maps are one leaf, and need no hash.
        let mut hash = None;
        let (mut map, mut shift) = (self, 0);
        loop {
            match map {
                Self::Leaf(pairs) => {
                    return pairs.iter().find(|(k, _)| k.borrow() == key).map(|(_, value)| value);
                }
                Self::Branch(children) => {
                    let hash = *hash.get_or_insert_with(|| HASHER.hash_one(key));
                    map = &children[child_index(hash, shift)];
                    shift += BITS_PER_LEVEL;
                }
            }
        }
    }

    pub fn for_each<'a>(&'a self, visit: &mut impl FnMut(&'a K, &'a V)) {
        match self {
            Self::Leaf(pairs) => pairs.iter().for_each(|(key, value)| visit(key, value)),
            Self::Branch(children) => children.iter().for_each(|child| child.for_each(visit)),
        }
    }

    /// Stores a value, or removes the key if given `None`.
    pub fn set(&mut self, key: K, value: Option<V>) {
        self.set_below(0, HASHER.hash_one(&key), key, value);
    }

    fn set_below(&mut self, shift: u32, hash: u64, key: K, value: Option<V>) {
        match self {
            Self::Branch(children) => {
                let child = &mut Arc::make_mut(children)[child_index(hash, shift)];
                child.set_below(shift + BITS_PER_LEVEL, hash, key, value);
                if children.iter().all(Self::is_empty) {
                    *self = Self::new();
                }
            }
            Self::Leaf(pairs) => {
                let mut pairs: Vec<_> = pairs.iter().filter(|(k, _)| *k != key).cloned().collect();
                pairs.extend(value.map(|value| (key, value)));
                if pairs.len() <= LEAF_SIZE || shift == u64::BITS {
                    *self = Self::Leaf(pairs.into());
                    return;
                }
                *self = Self::Branch(Arc::new(std::array::from_fn(|_| Self::new())));
                for (key, value) in pairs {
                    self.set_below(shift, HASHER.hash_one(&key), key, Some(value));
                }
            }
        }
    }
}

fn child_index(hash: u64, shift: u32) -> usize {
    (hash >> shift) as usize % WIDTH
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn every_copy_stays_equal_to_a_hash_map() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut map, mut model) = (SharedMap::new(), HashMap::new());
        let mut copies = Vec::new();
        for round in 0..4000 {
            let (key, value) = (rng.u32(..500), (rng.u8(..3) > 0).then_some(round));
            map.set(key, value);
            model.remove(&key);
            model.extend(value.map(|value| (key, value)));
            if round % 200 == 0 {
                copies.push((map.clone(), model.clone()));
            }
        }
        (0..500).for_each(|key| map.set(key, None));
        assert!(map.is_empty());
        for (map, model) in copies {
            assert!((0..500).all(|key| map.get(&key) == model.get(&key)));
            let mut count = 0;
            map.for_each(&mut |_, _| count += 1);
            assert_eq!(count, model.len());
        }
    }
}
