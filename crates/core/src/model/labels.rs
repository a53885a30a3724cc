//! The labels of a Kubernetes object.

use std::{collections::BTreeMap, fmt};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

// They are kept in one piece. As a map of strings they take three times the memory, and a storm holds every pod's.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, JsonSchema)]
#[serde(from = "BTreeMap<String, String>")]
#[schemars(inline)]
pub struct Labels {
    text: Box<str>,
    /// For each label in the order of the keys: where its key begins, where its value begins, and where that ends.
    places: Box<[[usize; 3]]>,
}

impl Labels {
    pub fn get(&self, key: &str) -> Option<&str> {
        let found = self.places.binary_search_by(|place| self.at(place).0.cmp(key)).ok()?;
        Some(self.at(&self.places[found]).1)
    }

    pub fn contains_key(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    /// Whether it has each of these, with the same value.
    pub fn has_all(&self, wanted: &Self) -> bool {
        wanted.iter().all(|(key, value)| self.get(key) == Some(value))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> + Clone {
        self.places.iter().map(|place| self.at(place))
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> + Clone {
        self.iter().map(|(key, _)| key)
    }

    pub fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    fn at(&self, &[key, value, end]: &[usize; 3]) -> (&str, &str) {
        (&self.text[key..value], &self.text[value..end])
    }
}

/// Of two labels with one key, the later counts.
impl<T: AsRef<str> + Ord> FromIterator<(T, T)> for Labels {
    fn from_iter<I: IntoIterator<Item = (T, T)>>(labels: I) -> Self {
        let (sorted, mut text) = (BTreeMap::from_iter(labels), String::new());
        let place = |(key, value): (&T, &T)| {
            ["", key.as_ref(), value.as_ref()].map(|part| {
                text.push_str(part);
                text.len()
            })
        };
        let places = sorted.iter().map(place).collect();
        Self { text: text.as_str().into(), places }
    }
}

impl From<BTreeMap<String, String>> for Labels {
    fn from(labels: BTreeMap<String, String>) -> Self {
        labels.into_iter().collect()
    }
}

impl<const N: usize> From<[(String, String); N]> for Labels {
    fn from(labels: [(String, String); N]) -> Self {
        labels.into_iter().collect()
    }
}

impl Serialize for Labels {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl fmt::Debug for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn they_answer_as_a_map_would() {
        let (mut rng, words) = (fastrand::Rng::with_seed(1), ["", "a", "ab", "b", "ü", "a=b,c", "app.example.com/a"]);
        for _ in 0..200 {
            let count = rng.usize(..8);
            let mut word = || words[rng.usize(..words.len())];
            let pairs: Vec<_> = (0..count).map(|_| (word(), word())).collect();
            let (labels, map) = (Labels::from_iter(pairs.clone()), BTreeMap::from_iter(pairs));
            assert_eq!(words.map(|key| labels.get(key)), words.map(|key| map.get(key).copied()), "{map:?}");
        }
    }
}
