//! What a drain would break.

mod agreement;
mod cluster;
mod planned_drains;
mod risks;
mod severities;
