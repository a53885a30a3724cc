//! The token in the webhook's path. The API server presents no certificate of its own, so knowing the path is the only
//! thing that tells it from any pod that can reach the port.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, PoisonError, RwLock},
};

use aws_lc_rs::constant_time::verify_slices_are_equal;
use lifeboat_provider::files;

use super::READ_EVERY;

/// Its name in the Secret, and so in the mounted folder.
pub const FILE: &str = "token";
const PREFIX: &str = "/evictions/";

/// The token as the file has it now.
#[derive(Default)]
pub struct Token(RwLock<Option<String>>);

impl Token {
    pub fn follow(folder: PathBuf) -> Arc<Self> {
        let token = Arc::new(Self::default());
        let (followed, file) = (token.clone(), folder.join(FILE));
        files::follow(READ_EVERY, None, move || read(&file), move |read| followed.set(read, &folder));
        token
    }

    pub fn admits(&self, path: &str) -> bool {
        let current = self.0.read().unwrap_or_else(PoisonError::into_inner);
        let both = current.as_deref().zip(in_path(path));
        both.is_some_and(|(ours, given)| verify_slices_are_equal(ours.as_bytes(), given.as_bytes()).is_ok())
    }

    /// Unlike a certificate, a token that is taken away does not stay in use, since it may have leaked.
    fn set(&self, read: &Result<String, String>, folder: &Path) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = read.clone().ok();
        match read {
            Ok(_) => tracing::info!(folder = %folder.display(), "the guard has loaded its token"),
            Err(problem) => tracing::error!(
                folder = %folder.display(),
                "the guard cannot load its token, so every eviction passes until `lifeboat guard-certificate` has made \
                 one: {problem}"
            ),
        }
    }
}

fn read(path: &Path) -> Result<String, String> {
    let file = std::fs::read(path).map_err(|error| error.to_string())?;
    in_file(&file).ok_or_else(|| "it is empty, or is not text".to_owned())
}

/// The API server takes only lower-case letters, digits, dots and dashes in a Service's path.
pub fn generate() -> anyhow::Result<String> {
    let mut bytes = [0; 24];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| anyhow::anyhow!("the system gives no random numbers"))?;
    Ok(bytes.map(|byte| format!("{byte:02x}")).concat())
}

pub fn in_file(file: &[u8]) -> Option<String> {
    Some(str::from_utf8(file).ok()?.trim().to_owned()).filter(|token| !token.is_empty())
}

pub fn in_path(path: &str) -> Option<&str> {
    path.strip_prefix(PREFIX).filter(|token| !token.is_empty())
}

pub fn path(token: &str) -> String {
    format!("{PREFIX}{token}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admits(file: &str, path: &str) -> bool {
        Token(RwLock::new(in_file(file.as_bytes()))).admits(path)
    }

    #[test]
    fn only_the_whole_token_is_admitted_whatever_line_break_ends_its_file() {
        for file in ["abc", "abc\n", "abc\r\n"] {
            assert!(admits(file, "/evictions/abc"), "{file:?}");
            for path in ["/evictions", "/evictions/", "/evictions/ab", "/evictions/abcd", "/evictions/ABC", "/abc"] {
                assert!(!admits(file, path), "{file:?} {path}");
            }
        }
    }

    #[test]
    fn a_blank_token_admits_nothing() {
        for (file, path) in [("", "/evictions"), ("", "/evictions/"), ("\n", "/evictions/"), (" ", "/evictions/ ")] {
            assert!(!admits(file, path), "{file:?} {path}");
        }
    }
}
