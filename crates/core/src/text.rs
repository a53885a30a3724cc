//! Keeps text from messages and users short and inert.

/// One line of at most `limit` bytes, with control characters turned into spaces.
pub fn line(text: &str, limit: usize) -> String {
    let cut = if text.len() > limit { text.floor_char_boundary(limit.saturating_sub('…'.len_utf8())) } else { limit };
    let kept = text.get(..cut).unwrap_or(text);
    let mut line: String = kept.chars().map(|c| if c.is_control() { ' ' } else { c }).collect();
    if kept.len() < text.len() {
        line.push('…');
    }
    line
}

/// "1 pod", "2 pods".
pub fn count(n: usize, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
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
}
