//! Which nodes stay, and which get a turn.

mod outlook;
mod turns;
