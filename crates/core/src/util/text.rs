//! Keeps text from messages and users short and inert.

use unicode_properties::{GeneralCategory, UnicodeGeneralCategory};

use super::time::SignedDuration;

/// One line of at most `limit` bytes. Characters that could steer a display are turned into spaces.
pub fn line(text: &str, limit: usize) -> String {
    let cut = if text.len() > limit { text.floor_char_boundary(limit.saturating_sub('…'.len_utf8())) } else { limit };
    let kept = text.get(..cut).unwrap_or(text);
    let mut line: String = kept.chars().map(|c| if steers(c) { ' ' } else { c }).collect();
    if kept.len() < text.len() {
        line.push('…');
    }
    line
}

/// Control characters, line breaks, and invisible ones such as those that reverse the direction of writing.
fn steers(c: char) -> bool {
    use GeneralCategory::{Format, LineSeparator, ParagraphSeparator};
    c.is_control() || (!c.is_ascii() && matches!(c.general_category(), Format | LineSeparator | ParagraphSeparator))
}

/// "1 pod", "2 pods".
pub fn count(n: usize, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}

/// "a, b and 3 more", with so many of the names at most.
pub fn some_of(names: &[impl AsRef<str>], most: usize) -> String {
    let named: Vec<_> = names.iter().take(most).map(AsRef::as_ref).collect();
    let more = if names.len() > most { format!(" and {} more", names.len() - most) } else { String::new() };
    named.join(", ") + &more
}

/// A length of time for people, in the largest unit of which it has two: "90 s", "12 min", "3 h", "7 days".
pub fn span(duration: SignedDuration) -> String {
    match duration.as_secs().max(0) {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_bounded_and_carry_no_control_characters() {
        assert_eq!(line("a\nb\x1b[31m", 20), "a b [31m");
        assert_eq!(line("ééééé", 8), "éé…");
        assert_eq!(line("exact", 5), "exact");
    }

    #[test]
    fn invisible_characters_and_unicode_line_breaks_are_stripped() {
        for c in ['\u{202e}', '\u{2028}', '\u{2029}', '\u{2066}', '\u{200b}', '\u{feff}', '\u{85}', '\u{e0041}'] {
            assert_eq!(line(&format!("ノ{c}ü"), 20), "ノ ü", "{c:?}");
        }
    }
}
