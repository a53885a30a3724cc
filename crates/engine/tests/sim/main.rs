//! The real engine in a simulated cluster. `make simulate SEEDS=n` plays n stories, and `make simulate SEED=n` prints
//! the log of one.
//!
//! A `story` is made at `random`, or by hand with `script`. It is played in the `world` twice, once with `lifeboat` and
//! once as its `twin`. `lifeboat-judge` then judges the two histories, and `known_faults` names what it may find.

mod known_faults;
mod lifeboat;
mod random;
mod script;
mod seeds;
mod stories;
mod story;
mod twin;
mod world;

fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok().filter(|text| !text.is_empty())?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name}={text} is not a number")))
}
