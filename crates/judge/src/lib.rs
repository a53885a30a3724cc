//! Checks a history against the invariants, and against the same events without Lifeboat.
