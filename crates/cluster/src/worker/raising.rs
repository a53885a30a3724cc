//! Raises the notices that no cloud sends: those of a Node's own taints, conditions and silence.

use lifeboat_core::{
    marks,
    notice::Cause,
    policy::Action,
    proof::{Evidence, Finding, PowerState, Reading},
    pulse::Pulse,
    signals,
    status::Status,
};

use super::{Sight, Worker, drain::Drain};
use crate::{client::Failure, gate::Class, intake::Handling, objects::Pod, release};

impl Worker {
    /// Stores the notices that the Node and its silence give, and withdraws those that have ceased.
    pub(super) async fn raise_signals(&mut self) -> Result<(), Failure> {
        let sight = self.look();
        let Some(known) = &sight.known else { return Ok(()) };
        let (term, node, drain) = (self.term.clone(), &known.view, self.drain.as_deref());
        if drain.is_some_and(|drain| !drain.machine.is_same_boot(&node.machine) || drain.status.is_final()) {
            return Ok(());
        }
        let recorded = drain.map(Drain::notices).unwrap_or_default();
        let evidence = Evidence {
            machine: &node.machine,
            notices: &recorded,
            status: &drain
                .map(|drain| Status { proof: drain.status.proof.clone(), ..Status::default() })
                .unwrap_or_default(),
            pulse: sight.pulse,
            node_exists: known.deleted_at.is_none(),
            reading: self.readings.latest(),
            fence: drain.and_then(Drain::fence),
        };
        let proof = evidence.proof(sight.now);
        self.proven_off = proof.is_some();
        let draining = drain.is_some_and(|drain| drain.action() == Some(Action::Drain));
        let dead = match proof {
            _ if marks::is_laid_to_rest(node, sight.pulse.heartbeat) => false,
            Some(_) if draining => false,
            Some(proof) if known.deleted_at.is_some() || proof.finding == Finding::Replaced => {
                self.has_pods_left(sight.pulse).await?
            }
            Some(_) => true,
            None => {
                known.deleted_at.is_none()
                    && signals::is_given_up(node, sight.pulse, &term.config.policy, sight.now)
                    && !term.clearance(&self.name).braked
            }
        };
        let mut changes = signals::changes(node, sight.pulse, &term.config.policy, dead, &recorded, sight.now);
        // What a deleted Node last said is no news.
        changes.retain(|notice| known.deleted_at.is_none() || notice.cause == Cause::Unreachable);
        for notice in changes {
            let (source, time) = (notice.source.clone(), notice.time);
            if self.store(notice, node.machine.clone()).await? == Handling::Recorded {
                term.metrics.notice(&source, Handling::Recorded, Some(time));
                self.follow_records().await?;
            }
        }
        Ok(())
    }

    /// The machine is gone and its pods with it. The cloud goes on sending news of it, which is worth no record.
    pub(super) async fn is_past_caring(&mut self) -> Result<bool, Failure> {
        let Sight { known: Some(known), pulse, .. } = self.look() else { return Ok(false) };
        let is_off = |reading: &Reading| matches!(reading.report.state, PowerState::Stopped | PowerState::Destroyed);
        let at_rest =
            marks::is_laid_to_rest(&known.view, pulse.heartbeat) && self.readings.latest().is_some_and(is_off);
        Ok(at_rest || (known.deleted_at.is_some() && !self.has_pods_left(pulse).await?))
    }

    /// A machine whose Node is gone deserves a record only if it left pods behind.
    async fn has_pods_left(&mut self, pulse: Pulse) -> Result<bool, Failure> {
        if self.left_nothing == Some(pulse.heartbeat) {
            return Ok(false);
        }
        let (kube, params) = (&self.term.kube, release::on_node(&self.name).match_any());
        let api = kube.all();
        let left = kube.list(&api, params, |pod: Pod| pod.leaving().map(drop));
        let any = !self.term.gate.run(Class::Read, left).await?.is_empty();
        self.left_nothing = (!any).then_some(pulse.heartbeat);
        Ok(any)
    }
}
