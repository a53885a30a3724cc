//! Carries the engine's requests to their servers, unless the weather delays or loses them.

use std::sync::Arc;

use lifeboat_core::{model::reads::Read, plan::PodStep};
use lifeboat_engine::{Fault, FaultKind, Input, ProviderRequest, Reply, Request, RequestId, Watched};
use lifeboat_judge::history::{HindranceKind, Scope};

use super::{Due, REQUEST_TIMEOUT, Run};
use crate::{
    lifeboat::{
        api::Call,
        objects::{host_named, pod_with},
        trace::{self, describe},
    },
    story::{self, CallKind, Failure, SECOND, Span, Time, is_troubled},
};

/// How long the engine waits before it repeats a request that failed.
const RETRY_PAUSE: Time = SECOND;
const WITHDRAWAL_TIMEOUT: Time = 3 * SECOND;
const FAILOVER: Time = 7 * SECOND;

impl Run<'_> {
    fn hangs(&self, request: &Request) -> bool {
        let admission = |uid: &str| self.world.spec_of(pod_with(uid)).admission;
        let hangs = match request {
            Request::Step { pod, step: PodStep::Evict { .. } | PodStep::Withdraw { .. }, .. } => {
                admission(&pod.uid) == story::Admission::HangsOnEvictions
            }
            Request::Step { pod, step: PodStep::Change(_), .. } | Request::TellPod { pod, .. } => {
                admission(&pod.uid) == story::Admission::HangsOnUpdates
            }
            Request::AddNotice { .. } | Request::WriteStatus { .. } | Request::CloseRecord { .. } => {
                self.world.story.weather.record_updates_hang
            }
            _ => false,
        };
        let is_api_away = self.world.story.outage.is_some_and(|outage| outage.contains(self.world.now));
        (hangs && is_troubled(self.world.now)) || (is_api_away && !matches!(request, Request::Provider(_)))
    }

    /// How the story has this request fail, if it does. One that is only slow has no fault.
    fn scripted_failure(&self, request: &Request) -> Option<(CallKind, Option<FaultKind>)> {
        let call = match request {
            Request::ListHolders => CallKind::ListHolders,
            Request::PatchMarks { .. } => CallKind::PatchNode,
            Request::Step { step: PodStep::Withdraw { .. }, .. } => CallKind::Withdraw,
            Request::Step { step: PodStep::Evict { .. }, .. } => CallKind::Evict,
            Request::Read(Read::Claim(_)) => CallKind::ReadClaim,
            Request::Provider(ProviderRequest::ReadPower { .. }) => CallKind::ReadPower,
            Request::Provider(ProviderRequest::ReadHookTimeout(_)) => CallKind::ReadHookTimeout,
            Request::Provider(ProviderRequest::RenewHook(_)) => CallKind::RenewHook,
            _ => return None,
        };
        let mut failures = self.world.story.failures.iter();
        let kind = match failures.find(|(of, _, span)| *of == call && span.contains(self.world.now))?.1 {
            Failure::Error => FaultKind::Other,
            Failure::TimesOut => FaultKind::TimedOut,
            Failure::Denied => FaultKind::Denied,
            Failure::Refused => FaultKind::Refused,
            Failure::IsSlow => return Some((call, None)),
        };
        Some((call, Some(kind)))
    }

    pub(super) fn send(&mut self, id: RequestId, request: Arc<Request>) {
        let (now, weather, leader) = (self.world.now, &self.world.story.weather, self.leaders);
        self.power_reads
            .extend(matches!(*request, Request::Provider(ProviderRequest::ReadPower { .. })).then_some(now));
        trace::note_event(&mut self.world, &request);
        // A watch tries again by itself, so it is only ever slow.
        let is_watch = matches!(*request, Request::Watch(_));
        let fails = !is_watch && self.chance(weather.failing.into(), 100);
        let scripted = self.scripted_failure(&request);
        let is_slow = self.chance(weather.slow.into(), 100) || matches!(scripted, Some((_, None)));
        let arrives_at = now + if is_slow { self.rng.i64(200..3200) } else { self.rng.i64(1..20) };
        let is_scripted = weather.node_patches_fail.is_some_and(|(host, span)| {
            span.contains(now) && matches!(&*request, Request::PatchMarks { to, .. } if host_named(&to.name) == host)
        });
        let is_unanswered =
            weather.closings_go_unanswered && is_troubled(now) && matches!(*request, Request::CloseRecord { .. });
        let (hangs, scopes) = (self.hangs(&request), trace::scopes(&self.world, &self.records, &request));
        let failure = scripted.and_then(|(call, kind)| Some((call, kind?)));
        if let Some((call, _)) = failure {
            self.world.log(format_args!("{call:?} fails"));
        }
        let is_withdrawal = matches!(*request, Request::Step { step: PodStep::Withdraw { .. }, .. });
        let times_out_at = now + if is_withdrawal { WITHDRAWAL_TIMEOUT } else { REQUEST_TIMEOUT };
        let fault = match fails.then(|| self.rng.u8(..3)) {
            _ if hangs || matches!(failure, Some((_, FaultKind::TimedOut))) => {
                Some((times_out_at, FaultKind::TimedOut))
            }
            _ if failure.is_some() => failure.map(|(_, kind)| (arrives_at, kind)),
            _ if is_scripted => Some((arrives_at, FaultKind::Other)),
            Some(0) => Some((arrives_at, FaultKind::Other)),
            Some(1) => Some((arrives_at, FaultKind::Overloaded)),
            _ => None,
        };
        let fails_at = fault.map(|(at, _)| at).or(fails.then_some(now + REQUEST_TIMEOUT));
        // The history has a hanging detach as a fact about the workload, since the policy limits the wait for it.
        let is_of_the_workload = hangs && matches!(*request, Request::Step { step: PodStep::Change(_), .. });
        if let Some(at) = fails_at.filter(|_| !is_of_the_workload) {
            self.trace.hindered(HindranceKind::FailedRequest, Span::new(now, at + RETRY_PAUSE), scopes);
        } else if is_slow {
            self.trace.hindered(HindranceKind::SlowRequest, Span::new(now, arrives_at), scopes);
        }
        match fault {
            Some((at, kind)) => {
                let reply = Input::Reply(id, Err(Fault::new(kind, "bad weather")));
                self.schedule(at, Due::Input(leader, Box::new(reply)));
            }
            None => self.schedule(
                arrives_at,
                Due::Arrival { leader, id, request, sent_at: now, is_answer_lost: fails || is_unanswered },
            ),
        }
    }

    /// A request arrives, even if its leader has died meanwhile.
    pub(super) fn serve(
        &mut self,
        id: RequestId,
        request: &Request,
        sent_at: Time,
        is_current: bool,
    ) -> Result<Reply, Fault> {
        let leader = self.leader.as_mut().filter(|_| is_current);
        if let Request::Watch(watch) = request {
            let host = match watch {
                Watched::Node(node) => Some(host_named(node)),
                Watched::Guarded => None,
                Watched::Workload(key) => {
                    if let Some(leader) = leader {
                        leader.followed.insert(id, key.clone());
                        self.tell_of_workload(id, key);
                    }
                    return Ok(Reply::Done);
                }
            };
            if let Some(leader) = leader {
                leader.pod_watches.insert(id, host);

                self.list_pods(id, host);
            }
            return Ok(Reply::Done);
        }
        let mut first_write_only = 1;
        let writes_left = leader.map_or(&mut first_write_only, |leader| &mut leader.writes_left);
        let (before, world, records, trace) = (*writes_left, &mut self.world, &mut self.records, &mut self.trace);
        let answer = Call { world, records, trace, sent_at, writes_left }.answer(request);
        let (left, now) = (*writes_left, self.world.now);
        self.writes += before - left;
        if let (Ok(reply), Some(what)) = (&answer, describe(request)) {
            let grace = if let Reply::Accepted { grace, .. } = reply { format!(", {grace} s") } else { String::new() };
            let line = format!("Lifeboat: {what}{grace}");
            self.trace.add_to_hash(now, &line);
            self.world.log(line);
        }
        if is_current && left == 0 {
            self.kill_the_leader();
        }
        answer
    }

    pub(super) fn kill_the_leader(&mut self) {
        let now = self.world.now;
        if let Some(killed) = self.leader.take() {
            self.plans_of_dead_leaders += killed.engine.plans();
            self.world.log("the leader is killed");
            self.trace.has_leader = self.trace.has_leader.within(Span::new(0, now));
            self.trace.hindered(HindranceKind::NoLeader, Span::new(now, now + FAILOVER), [Scope::Everything]);
            self.schedule(now + FAILOVER, Due::TakeOver);
        }
    }
}
