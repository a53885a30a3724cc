//! Asks the clouds each minute which machines fail their checks or have maintenance ahead, if the policy wants that.

use std::{collections::BTreeMap, time::Duration};

use lifeboat_core::{
    detect::ec2_status::{self, MachineStatus},
    model::{
        node::NodeView,
        notice::{Notice, STATUS_SOURCE},
        provider_id::provider_key,
        receipts::{self, Digest},
    },
    policy::Preset,
    util::time::Timestamp,
};

use crate::{
    cache::Cache,
    effects::{Effects, call::Call, part::Part},
    io::{
        RequestId,
        announcement::Announcement,
        config::EngineConfig,
        reply::{Fault, Reply},
        request::ProviderRequest,
    },
};

const EVERY: Duration = Duration::from_secs(60);
/// The only witness that gives statuses.
const WITNESS: &str = "ec2";

#[derive(Default)]
pub struct Ec2Status {
    call: Call,
    /// By the machine's key. `None` until there is an answer, so that a new leader withdraws nothing before that.
    known: Option<BTreeMap<String, MachineStatus>>,
}

impl Ec2Status {
    pub fn reconcile(&mut self, config: &EngineConfig, effects: &mut Effects) {
        if !config.policy.health_presets.contains(&Preset::Ec2Status) {
            self.known = Some(BTreeMap::new());
        } else if self.call.is_ready(&Part::Ec2Status, effects) {
            self.call.begin(effects.call_provider(Part::Ec2Status, ProviderRequest::ReadStatuses));
        }
    }

    pub fn replied(&mut self, id: RequestId, result: Result<Reply, Fault>, cache: &Cache, effects: &mut Effects) {
        self.call.end(id, EVERY, effects);
        let problem = result.as_ref().err().map(|fault| fault.message.clone());
        effects.announce(Announcement::WitnessHealth { provider: STATUS_SOURCE, problem });
        if let Ok(Reply::Statuses(mut statuses)) = result {
            for status in statuses.values_mut() {
                status.clock_ahead_by = cache.clocks.ahead_by(WITNESS);
            }
            self.known = Some(statuses);
        }
    }

    pub fn is_failing(&self, node: &NodeView) -> bool {
        self.of(node).is_some_and(|status| !status.failed_checks.is_empty())
    }

    /// The notices that the node's records lack, or that are to be withdrawn from them.
    pub fn changes(
        &self,
        node: &NodeView,
        recorded: &[Notice],
        cache: &Cache,
        config: &EngineConfig,
        now: Timestamp,
    ) -> Vec<Notice> {
        if self.known.is_none() {
            return Vec::new();
        }
        let current = self.of(node).map(|status| status.notices(&config.policy, &node.labels, now));
        let mut changes = ec2_status::changes(current.unwrap_or_default(), recorded, now);
        changes.retain(|notice| {
            recorded.iter().any(|known| known.id == notice.id)
                || !cache.is_dealt_with(&node.name, notice, config.dry_run)
        });
        changes
    }

    /// Whether this closed record may be what keeps one of the node's notices from being raised again.
    pub fn may_depend_on(&self, digest: &Digest, node: &NodeView, config: &EngineConfig, now: Timestamp) -> bool {
        let current = self.of(node).map(|status| status.notices(&config.policy, &node.labels, now));
        let is_covered = |notice: Notice| receipts::cover(&digest.receipts, &notice);
        self.known.is_none() || current.into_iter().flatten().any(is_covered)
    }

    /// It changes whenever the node has to be looked at again.
    pub fn ids(&self, node: &NodeView, config: &EngineConfig, now: Timestamp) -> Option<Vec<String>> {
        let notices = self.of(node).map(|status| status.notices(&config.policy, &node.labels, now));
        self.known.as_ref().map(|_| notices.into_iter().flatten().map(|notice| notice.id).collect())
    }

    fn of(&self, node: &NodeView) -> Option<&MachineStatus> {
        self.known.as_ref().filter(|known| !known.is_empty())?.get(provider_key(node.machine.provider_id.as_ref()?))
    }
}
