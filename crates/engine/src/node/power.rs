//! Cuts a machine's power for a repair, and starts it again. Each decision is stored before the machine is touched.

use std::time::Duration;

use lifeboat_core::plan::PowerAction;

use super::snapshot::NodeSnapshot;
use crate::{
    context::Context,
    effects::call::Call,
    io::{
        RequestId,
        announcement::Announcement,
        config::subject,
        reply::{Fault, Reply},
        request::ProviderRequest,
    },
};

const POWER_CUT_SPACING: Duration = Duration::from_secs(30);
/// Some BMCs refuse to start a machine for a moment after they have cut its power.
const POWER_ON_SPACING: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct PowerSwitch {
    cut: Call,
    restore: Call,
}

impl PowerSwitch {
    pub fn switch(&mut self, action: PowerAction, snapshot: &NodeSnapshot, cx: &mut Context) {
        let Some(node) = snapshot.node() else { return };
        let Some((witness, _)) = cx.config.witness_for(node) else { return };
        let (call, request) = match action {
            PowerAction::TurnOff => (&mut self.cut, ProviderRequest::CutPower { witness, subject: subject(node) }),
            // A cut that is still under way must not land after the machine has been started.
            PowerAction::TurnOn if self.cut.is_busy() => return,
            PowerAction::TurnOn => {
                (&mut self.restore, ProviderRequest::RestorePower { witness, subject: subject(node) })
            }
        };
        if call.is_ready(&snapshot.part, cx.effects) {
            call.begin(cx.effects.call_provider(snapshot.part.clone(), request));
        }
    }

    pub fn replied(&mut self, id: RequestId, witness: usize, result: Result<Reply, Fault>, cx: &mut Context) {
        self.cut.end(id, POWER_CUT_SPACING, cx.effects);
        self.restore.end(id, POWER_ON_SPACING, cx.effects);
        if let Err(fault) = result {
            let provider = cx.config.witnesses[witness].name;
            cx.effects.announce(Announcement::ProviderFailed { provider, problem: fault.message });
        }
    }
}
