//! A machine's SMBIOS UUID, by which a kubelet and a BMC can be shown to mean the same machine.

use std::fmt;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// Firmware differs on the byte order of the first three groups, so the two forms of one UUID are equal here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct SystemUuid(Uuid);

impl SystemUuid {
    /// Hyphens may be anywhere. All zeros and all `F`s give `None`, since boards without a UUID report those.
    pub fn parse(text: &str) -> Option<Self> {
        let written = Uuid::try_parse(&text.trim().replace('-', "")).ok().filter(|it| !it.is_nil() && !it.is_max())?;
        let swapped = Uuid::from_bytes_le(written.into_bytes());
        Some(Self(written.min(swapped)))
    }
}

impl fmt::Display for SystemUuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0.simple())
    }
}

impl From<SystemUuid> for String {
    fn from(uuid: SystemUuid) -> Self {
        uuid.to_string()
    }
}

impl TryFrom<String> for SystemUuid {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(&text).ok_or("not a UUID")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_byte_orders_are_stored_as_the_lesser_one_without_hyphens() {
        for text in ["00112233-4455-6677-8899-AABBCCDDEEFF", " 33221100-5544-7766-8899-aabbccddeeff\n"] {
            assert_eq!(SystemUuid::parse(text).unwrap().to_string(), "00112233445566778899aabbccddeeff");
        }
    }
}
