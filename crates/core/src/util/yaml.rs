//! Reads the YAML files that users write.

use std::io::Read;

use serde::de::DeserializeOwned;
use serde_saphyr::{Error, UserMessageFormatter};

const MOST_LEVELS: usize = 16;

/// `None` if the file is empty, or has only comments or null. An empty document, as after a last `---`, does not count.
///
/// The error names the line, but does not quote it: someone may have put a password into the file.
pub fn read<T: DeserializeOwned>(mut file: impl Read, most_bytes: usize) -> Result<Option<T>, String> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        budget: serde_saphyr::budget! { max_reader_input_bytes: Some(most_bytes), max_depth: MOST_LEVELS },
    };
    let explain = |error| match error {
        // The parser's own message says only "IO error".
        Error::IOError { cause } => format!("it cannot be read as UTF-8 text: {cause}"),
        error => error.render_with_formatter(&UserMessageFormatter),
    };
    let mut documents = serde_saphyr::read_with_options(&mut file, options).map(|it| it.map_err(explain));
    let first = documents.next().transpose()?;
    match documents.next().transpose()? {
        Some(_) => Err("it has a second document after `---`, and only one is read: join them".to_owned()),
        None => Ok(first),
    }
}
