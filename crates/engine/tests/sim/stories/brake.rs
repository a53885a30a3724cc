//! When many nodes fail at once, Lifeboat acts only on proof.

use crate::{
    script::*,
    story::{Ailment, Event, SECOND, Span, Story},
};

/// Eight nodes have three pods each, and the policy would power a silent one off at once.
fn fleet() -> Story {
    cluster(8).under("rules: [{repair: true, repairAfter: 0}]").with(deployment(24))
}

/// The first kubelets hang at 50 s. They come back one by one, from this second on and so many seconds apart.
fn with_silence(story: Story, nodes: usize, back_at: i64, apart: i64) -> Story {
    (0..nodes).fold(story, |story, node| {
        story.at(50, node, Event::KubeletHangs).at(back_at + apart * node as i64, node, Event::KubeletRecovers)
    })
}

#[test]
fn the_brake_holds_half_a_silent_cluster_but_not_a_machine_that_is_proven_off() {
    let story = with_silence(fleet(), 4, 115, 9).at(50, 7, Event::Destroy);
    let braked = story.play_until(114);
    braked.line("Event BrakeEngaged on the Lease");
    braked.status_in(7, "Completed");
    assert!(braked.gauges["brake_engaged"] == true && braked.gauges["silent_nodes"] == 4, "{}", braked.gauges);
    assert!(braked.history.nodes[..4].iter().all(|node| node.not_ready.contains(114 * SECOND)));

    let played = story.play_until(200);
    let mut others = played.history.pods.iter().filter(|pod| pod.node != Some(7));
    assert!(others.all(|pod| pod.stop.is_none() && pod.detached.total() == 0), "{}", played.report());
    played.assert_never("cut the power");
    assert!(played.history.records.len() == 1 && played.gauges["brake_engaged"] == false, "{}", played.report());
}

#[test]
fn two_minutes_without_the_api_server_touch_no_pod() {
    let mut story = with_silence(fleet(), 8, 172, 4);
    story.outage = Some(Span::new(50 * SECOND, 170 * SECOND));
    let played = story.play_until(260);
    assert_eq!(played.time_of("the leader has its Lease again"), 171);
    assert!(played.history.nodes.iter().all(|node| node.not_ready.contains(171 * SECOND)));
    assert!(played.power_reads.last() > Some(&(171 * SECOND)), "the leader must be at work again");
    played.assert_never("Lifeboat: mark");
    assert!(played.history.writes.is_empty() && played.history.records.is_empty(), "{}", played.report());
}

/// The conditions come one by one, as the DaemonSet rolls out, and so their 30 minutes end one by one too.
#[test]
fn the_brake_holds_when_one_bad_daemon_set_raises_a_condition_on_every_node() {
    let with_ailing = |nodes| {
        let story = cluster(6).under("healthPresets: [eks-node-agent]").with(stateful_set(6));
        let ails = |node: usize| {
            let since = (60 - 1800 + node as i64) * SECOND;
            Event::Ails(Ailment { condition: "NetworkingReady", status: false, reason: "IPAMDNotRunning", since })
        };
        (0..nodes).fold(story, |story, node| story.at(50, node, ails(node))).play_until(150)
    };
    assert_eq!(with_ailing(1).time_of("evict w0-0"), 60, "one such condition must drain its node");

    let played = with_ailing(6);
    assert_eq!(played.gauges["brake_engaged"], true);
    assert!(played.history.writes.is_empty() && !(0..6).any(|node| played.is_marked(node)), "{}", played.report());
}
