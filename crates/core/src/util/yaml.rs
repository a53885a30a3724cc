//! Reads the YAML files that users write.

use std::io::Read;

use serde::de::DeserializeOwned;
use serde_saphyr::{Error, UserMessageFormatter};

const MOST_LEVELS: usize = 16;

/// The error names the line, but does not quote it: someone may have put a password into the file.
pub fn read<T: DeserializeOwned>(file: impl Read, most_bytes: usize) -> Result<T, String> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        budget: serde_saphyr::budget! { max_reader_input_bytes: Some(most_bytes), max_depth: MOST_LEVELS },
    };
    serde_saphyr::from_reader_with_options(file, options).map_err(|error| match error {
        // The parser's own message says only "IO error".
        Error::IOError { cause } => format!("it cannot be read as UTF-8 text: {cause}"),
        error => error.render_with_formatter(&UserMessageFormatter),
    })
}
