//! Moments, and sets of moments.

/// Milliseconds, from any origin that the whole history shares.
pub type Time = i64;

pub const SECOND: Time = 1000;
/// The end of a span that has not ended. It leaves room to add to it.
pub const FOREVER: Time = Time::MAX / 4;
/// The one allowance for timing. Kubernetes stamps whole seconds, the simulated controllers act once a second, and a
/// pod's move passes through both.
pub const TOLERANCE: Time = 3 * SECOND;

/// It includes `from`, and excludes `to`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub from: Time,
    pub to: Time,
}

/// The times at which something held, as spans that are in order and do not touch.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spans(Vec<Span>);

impl Span {
    pub fn new(from: Time, to: Time) -> Self {
        Self { from, to }
    }

    pub fn since(from: Time) -> Self {
        Self::new(from, FOREVER)
    }

    pub fn contains(self, at: Time) -> bool {
        self.from <= at && at < self.to
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.from.max(other.from) < self.to.min(other.to)
    }

    pub fn length(self) -> Time {
        (self.to - self.from).max(0)
    }
}

impl Spans {
    /// Notes whether it holds from `now` on. The calls must come in the order of their times.
    pub fn set(&mut self, now: Time, holds: bool) {
        match self.0.last_mut() {
            Some(last) if last.to == FOREVER && holds => {}
            Some(last) if last.to == FOREVER && last.from == now => _ = self.0.pop(),
            Some(last) if last.to == FOREVER => last.to = now,
            Some(last) if holds && last.to >= now => last.to = FOREVER,
            _ if holds => self.0.push(Span::since(now)),
            _ => {}
        }
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Span> + '_ {
        self.0.iter().copied()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The span that contains this moment.
    pub fn around(&self, at: Time) -> Option<Span> {
        self.iter().find(|span| span.contains(at))
    }

    pub fn contains(&self, at: Time) -> bool {
        self.around(at).is_some()
    }

    pub fn overlaps(&self, other: Span) -> bool {
        self.iter().any(|span| span.overlaps(other))
    }

    pub fn total(&self) -> Time {
        self.iter().map(Span::length).sum()
    }

    pub fn within(&self, limits: Span) -> Self {
        self.iter().map(|span| Span::new(span.from.max(limits.from), span.to.min(limits.to))).collect()
    }

    pub fn without(&self, other: &Self) -> Self {
        let mut left = Vec::new();
        for span in self.iter() {
            let mut from = span.from;
            for gap in other.iter().filter(|gap| gap.overlaps(span)) {
                left.push(Span::new(from, gap.from));
                from = gap.to;
            }
            left.push(Span::new(from, span.to));
        }
        left.into_iter().collect()
    }

    pub fn shared_with(&self, other: &Self) -> Self {
        self.without(&self.without(other))
    }
}

impl From<Span> for Spans {
    fn from(span: Span) -> Self {
        [span].into_iter().collect()
    }
}

/// The union.
impl FromIterator<Span> for Spans {
    fn from_iter<I: IntoIterator<Item = Span>>(spans: I) -> Self {
        let mut spans: Vec<_> = spans.into_iter().filter(|span| span.length() > 0).collect();
        spans.sort();
        let mut joined: Vec<Span> = Vec::new();
        for span in spans {
            match joined.last_mut() {
                Some(last) if span.from <= last.to => last.to = last.to.max(span.to),
                _ => joined.push(span),
            }
        }
        Self(joined)
    }
}

/// For messages.
pub(crate) fn seconds(time: Time) -> String {
    format!("{:.1} s", time as f64 / SECOND as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spans(pairs: &[(Time, Time)]) -> Spans {
        pairs.iter().map(|(from, to)| Span::new(*from, *to)).collect()
    }

    #[test]
    fn spans_that_touch_or_overlap_are_joined() {
        assert_eq!(spans(&[(5, 9), (0, 2), (2, 6), (20, 20)]).0, [Span::new(0, 9)]);
    }

    #[test]
    fn taking_spans_away_leaves_the_gaps_between_them() {
        assert_eq!(spans(&[(0, 10)]).without(&spans(&[(-5, 1), (3, 4), (9, 20)])), spans(&[(1, 3), (4, 9)]));
    }

    #[test]
    fn a_state_that_lasts_no_time_leaves_no_span_and_no_gap() {
        let mut noted = Spans::default();
        for (now, holds) in [(0, true), (0, false), (2, true), (4, false), (4, true), (6, false)] {
            noted.set(now, holds);
        }
        assert_eq!(noted, spans(&[(2, 6)]));
    }
}
