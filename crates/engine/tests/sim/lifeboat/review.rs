//! Admission for someone else's evictions: the API server asks the guard, and goes on without it after 2 s.

use fastrand::Rng;
use lifeboat_core::guard::Eviction;
use lifeboat_engine::{Engine, Fault, FaultKind, Now, Request, Review, ReviewStep};
use lifeboat_judge::history::{HindranceKind, Scope};

use super::{api::Call, objects::NAMESPACE};
use crate::{
    story::{CallKind, SECOND, Span, Time, is_troubled},
    world::{World, drainers},
};

/// The guard answers by then, whatever it has been able to read.
const GUARDS_LIMIT: Time = 1500;
/// From the end of admission until the eviction is in etcd.
const STORING: Time = 20;

/// An eviction on its way through admission. The drainer's evictions overlap, as their requests do.
pub struct Admission {
    pod: usize,
    began: Time,
    review: Review,
    asked: Option<Box<Request>>,
    /// Admission is over, and the API server is about to store the eviction.
    is_admitted: bool,
}

impl Admission {
    pub fn new(world: &World, pod: usize) -> Self {
        let name = world.pods[pod].object.name.clone();
        let eviction = Eviction { namespace: NAMESPACE.into(), name, ..Eviction::default() };
        Self { pod, began: world.now, review: Review::new(eviction), asked: None, is_admitted: false }
    }

    /// Returns how long its next request takes, unless it is over.
    pub fn advance(&mut self, mut call: Call, engine: Option<&mut Engine>, now: Now, rng: &mut Rng) -> Option<Time> {
        let (story, at) = (call.world.story, call.world.now);
        if self.is_admitted {
            drainers::admitted(call.world, self.pod);
            return None;
        }
        if at >= self.began + GUARDS_LIMIT {
            self.review.run_out_of_time();
        } else if let Some(request) = self.asked.take() {
            let is_scripted =
                story.failures.iter().any(|(call, _, span)| *call == CallKind::Review && span.contains(at));
            let fails = is_scripted || (is_troubled(at) && rng.u8(..100) < story.weather.failing);
            let result = if fails { Err(Fault::new(FaultKind::Other, "bad weather")) } else { call.answer(&request) };
            if matches!((&*request, &result), (Request::SetGuard { .. }, Ok(_))) {
                call.world.log(format_args!("Lifeboat: guard uid {}", self.pod));
            }
            self.review.answered(&request, result);
        }
        let ruling = engine.filter(|_| story.has_guard).map(|engine| engine.review(now, &mut self.review));
        match ruling {
            Some(ReviewStep::Hold(_)) => {
                drainers::refused(call.world, self.pod);
                return None;
            }
            Some(ReviewStep::Promise) => {
                drainers::tried(call.world, self.pod);
                return None;
            }
            // The eviction was sent just before its pod went.
            Some(ReviewStep::Gone(_)) => {
                drainers::admitted(call.world, self.pod);
                return None;
            }
            Some(ReviewStep::Delay(_)) => {
                let span = Span::new(self.began, at + drainers::RETRY_EVERY + SECOND);
                call.trace.hindered(HindranceKind::SlowRequest, span, [Scope::Pod(self.pod)]);
                call.world.pods[self.pod].truth.unjudged.push(at);
                drainers::delayed(call.world, self.pod);
                return None;
            }
            Some(ReviewStep::Ask(request)) => {
                self.asked = Some(request);
                let is_slow = is_troubled(at) && rng.u8(..100) < story.weather.slow;
                let takes = if is_slow { rng.i64(200..1200) } else { rng.i64(1..20) };
                return Some(takes.min(self.began + GUARDS_LIMIT - at));
            }
            Some(ReviewStep::Allow(why)) => {
                call.world.log(format_args!("the guard allows the eviction of uid {}: {why}", self.pod));
            }
            Some(ReviewStep::Doubt(_, why)) => {
                call.world.log(format_args!("the eviction of uid {} passes unjudged: {why}", self.pod));
                call.world.pods[self.pod].truth.unjudged.push(at);
            }
            None => {}
        }
        self.is_admitted = true;
        Some(STORING)
    }
}
