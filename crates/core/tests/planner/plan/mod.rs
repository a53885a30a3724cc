//! The planner, as the controller runs it. Every test here gets its inputs from `Example`.

mod deadlines;
mod decisions;
mod hooks;
mod keeping_apart;
mod peers;
mod planned_work;
mod races;
mod waits;
mod whole_plans;
mod workload_rules;
