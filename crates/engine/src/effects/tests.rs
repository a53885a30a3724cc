use super::{outbox::Mode, *};

fn effects() -> Effects {
    Effects::new(Outbox::new(Mode::Live, 0), Now { wall: Timestamp::UNIX_EPOCH, steady: Duration::ZERO })
}

fn pod(number: usize) -> About {
    About::Pod { namespace: "shop".to_owned(), name: format!("web-{number}"), uid: number.to_string() }
}

/// Answers each request as it leaves, and gives each Event's subject and message.
fn written(effects: &mut Effects) -> Vec<(About, String)> {
    let mut written = Vec::new();
    while let Some((id, Ok(request))) = effects.outbox.release(effects.now.steady, |_| true) {
        if let Request::Event { about, message, .. } = &*request {
            written.push((about.clone(), message.clone()));
        }
        effects.outbox.answered(id, None, effects.now.steady);
        effects.event_answered(id);
    }
    written
}

fn storm() -> Vec<(About, String)> {
    (0..15_000).map(|number| (pod(number), format!("leave node-{}", number / 30))).collect()
}

#[test]
fn every_pod_of_500_nodes_gets_its_notice() {
    let mut effects = effects();
    for (about, message) in storm() {
        effects.news_event(about, EventReason::DisruptionNotice, &message);
    }
    assert!(written(&mut effects) == storm());
}

#[test]
fn every_pod_of_500_nodes_gets_its_warning() {
    let mut effects = effects();
    for (about, message) in storm() {
        effects.event(about, Severity::Warning, EventReason::BudgetOverridden, &message);
    }
    assert!(written(&mut effects) == storm());
}

#[test]
fn events_that_cannot_be_written_are_dropped_in_the_end_with_a_complaint() {
    let mut effects = effects();
    (0..40_000).for_each(|number| effects.news_event(pod(number), EventReason::DisruptionNotice, "leave"));
    let complaints = effects.outputs.len();
    assert!(complaints > 0 && complaints + written(&mut effects).len() == 40_000);
}
