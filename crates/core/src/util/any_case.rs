//! Words of the policy file whose letter case does not matter, such as `drain` and `Drain`.

use serde::{Deserialize, Deserializer, de::Error as _};

/// A word that is one of `T`'s variants.
pub(crate) struct AnyCase<T>(pub T);

impl<'de, T: strum::VariantNames + strum::VariantArray + Copy> Deserialize<'de> for AnyCase<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (word, names) = (String::deserialize(deserializer)?, <T as strum::VariantNames>::VARIANTS);
        let index = names.iter().position(|name| name.eq_ignore_ascii_case(&word));
        let variant = index.map(|index| Self(<T as strum::VariantArray>::VARIANTS[index]));
        variant.ok_or_else(|| D::Error::custom(format!("`{word}` is not one of {}", names.join(", "))))
    }
}

macro_rules! deserialize_in_any_case {
    ($type:ty) => {
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                crate::util::any_case::AnyCase::deserialize(deserializer).map(|word| word.0)
            }
        }
    };
}
pub(crate) use deserialize_in_any_case;
