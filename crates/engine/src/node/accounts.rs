//! Keeps the part that finds out what drains cost told of one drain.

use std::sync::{Arc, Weak};

use lifeboat_core::model::status::Status;

use super::status::FollowedRecord;
use crate::{
    context::{Context, DrainAccount},
    io::{request::RecordRef, stored::RecordView},
};

pub struct Accounts {
    /// The UID of the drain's first record.
    id: String,
    node: String,
    pub notice: String,
    /// Until the first account has taken it along.
    stored: Option<Box<Status>>,
    /// The status and the number of records in the last account.
    given: (Weak<Status>, usize),
}

impl Accounts {
    pub fn new(first: &RecordView) -> Self {
        let stored = Some(Box::new(first.status.clone()));
        Self {
            id: first.uid.clone(),
            node: first.node.clone(),
            notice: String::new(),
            stored,
            given: Default::default(),
        }
    }

    /// A drain that has no pods costs nothing.
    pub fn give(&mut self, status: &Arc<Status>, records: &[FollowedRecord], cx: &mut Context) {
        let is_news = !self.given.0.ptr_eq(&Arc::downgrade(status)) || records.len() > self.given.1;
        if is_news && !status.pods.is_empty() && !cx.config.dry_run {
            self.given = (Arc::downgrade(status), records.len());
            let records = records.iter().map(|record| RecordRef::from(&*record.view)).collect();
            let account = DrainAccount {
                node: self.node.clone(),
                records,
                status: status.clone(),
                notice: self.notice.clone(),
                stored: self.stored.take(),
            };
            cx.tell_the_costs(&self.id, account);
        }
    }
}
