//! The webhook: what it is told, and what happens when it does not listen.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use axum::http::StatusCode;
use lifeboat_testbed::server::{Request, Server};

use crate::prelude::*;

const FOR_EACH_NODE: &str = "--webhook-events=started,finished";

fn posting_to(server: &Server) -> String {
    format!("--webhook-url={}/hook", server.url)
}

/// A node that has no pod makes no notification.
async fn with_a_pod_on_each(nodes: &[&str]) -> Result<Testbed> {
    let bed = Testbed::with_nodes(nodes).await?;
    run_pods(&bed, nodes.iter().map(|node| pod(node, node))).await.map(|()| bed)
}

fn bodies(sink: &Sink) -> Vec<String> {
    sink.received.lock().iter().map(|request| request.body.clone()).collect()
}

#[tokio::test]
async fn the_webhook_hears_of_start_and_end_with_escaped_values_and_delays_nothing() -> Result<()> {
    let bed = with_a_pod_on_each(&["slack", "templated", "hung"]).await?;
    let sink = Sink::start().await?;
    let bodies = async |count: usize| -> Result<Vec<Value>> {
        until("the webhook is called", async || sink.received.lock().len() >= count).await?;
        Ok(sink.received.lock().iter().map(|request| serde_json::from_str(&request.body)).collect::<Result<_, _>>()?)
    };
    let hostile = |node| {
        notices::spot_warning(&bed.fleet.instance_id(node), 120).replace("\"terminate\"", r#""<!channel> \"{{x}}""#)
    };
    let url = format!("{}/hooks/s3cret", sink.server.url);
    let launch = bed
        .lifeboat()
        .variable("LIFEBOAT_WEBHOOK_URL", &url)
        .variable("LIFEBOAT_WEBHOOK_HEADERS", r#"{"X-Key": "s3cret"}"#);
    let lifeboat = launch.flags(&["--log-level=debug"]).leading().await?;

    sink.calls.set_fault("post", Some(Fault::Error));
    bed.aws.send(&hostile("slack"));
    until("it has failed", async || sink.calls.count("post") >= 2).await?;
    sink.calls.set_fault("post", None);
    let texts = json!(bodies(2).await?).to_string();
    assert_has(&texts, "Draining slack. Interruption: EC2 spot interruption (&lt;!channel&gt;");
    assert_has(&texts, "Drained slack. 1 pod: 1 stopped");
    assert_eq!(sink.received.lock()[0].header("x-key"), "s3cret");

    sink.calls.set_fault("post", Some(Fault::Hang));
    bed.warn("hung", 120);
    bed.record_in("hung", "Drained").await?;
    assert_eq!(lifeboat.metric("webhook_failures_total").await, 0.0, "the drain ended while the webhook hung");
    lifeboat.metric_reaches("webhook_failures_total", 2.0).await?;
    assert!(!lifeboat.log().contains("s3cret"));
    lifeboat.signal("TERM")?;

    sink.calls.set_fault("post", None);
    let template = bed.plane.write(
        "body.j2",
        r#"{"event": {{ event }}, "text": {{ text }}, "pods": {{ pods | map(attribute="outcome") | list }}}"#,
    )?;
    let flags = [
        format!("--webhook-template={template}"),
        format!("--webhook-proxy={}", sink.server.url),
        "--webhook-url=http://127.0.0.1:9/hook".into(),
    ];
    let _proxied = bed.lifeboat().flags(&flags).leading().await?;
    bed.aws.send(&hostile("templated"));
    let all = bodies(4).await?;
    let of = |event: &str| all.iter().find(|body| body["event"] == event).expect("both events");
    assert_has(text(&of("started")["text"]), "(<!channel> \"{{x}})");
    assert_eq!(of("finished")["pods"], json!(["Stopped"]));

    let broken = bed.plane.write("broken.j2", "{{ nod }}")?;
    assert_has(
        &bed.cli(&["run", "--webhook-url", &url, "--webhook-template", &broken]).await?.stderr,
        "webhook template",
    );
    Ok(())
}

#[tokio::test]
async fn all_forty_notifications_of_twenty_drains_reach_a_chat_that_takes_one_a_second() -> Result<()> {
    let nodes: Vec<_> = (0..20).map(|index| format!("node-{index}")).collect();
    let bed = with_a_pod_on_each(&nodes.iter().map(String::as_str).collect::<Vec<_>>()).await?;
    let taken = Arc::new(Mutex::new(Vec::<Instant>::new()));
    let shared = taken.clone();
    let chat = Server::start(move |_| {
        let mut taken = shared.lock().expect("no panic");
        let is_too_soon = taken.last().is_some_and(|last| last.elapsed() < Duration::from_secs(1));
        taken.extend((!is_too_soon).then(Instant::now));
        std::future::ready((
            if is_too_soon { StatusCode::TOO_MANY_REQUESTS } else { StatusCode::OK },
            [("retry-after", "1")],
        ))
    });
    let chat = chat.await?;
    let _lifeboat = bed.lifeboat().flags(&[&posting_to(&chat), FOR_EACH_NODE]).leading().await?;

    nodes.iter().for_each(|node| drop(bed.warn(node, 120)));

    until("all have arrived", async || taken.lock().is_ok_and(|taken| taken.len() == 40)).await
}

#[tokio::test]
async fn a_redirect_that_would_drop_the_body_is_a_failure_and_one_that_keeps_it_is_followed() -> Result<()> {
    let (bed, sink) = (with_a_pod_on_each(&["lost", "kept"]).await?, Sink::start().await?);
    let target = sink.server.url.clone();
    let front = Server::start(move |request: Request| {
        let status = if request.body.contains("kept") { StatusCode::PERMANENT_REDIRECT } else { StatusCode::FOUND };
        std::future::ready((status, [("location", target.clone())]))
    });
    let front = front.await?;
    let lifeboat = bed.lifeboat().flags(&[&posting_to(&front), FOR_EACH_NODE]).leading().await?;

    bed.warn("lost", 120);
    bed.warn("kept", 120);

    notified(&sink, "Drained kept").await?;
    lifeboat.metric_reaches("webhook_failures_total", 2.0).await?;
    lifeboat.logs("the webhook answered 302 Found").await.map(drop)
}

#[tokio::test]
async fn the_webhooks_headers_follow_no_redirect_to_another_address() -> Result<()> {
    let (bed, elsewhere) = (Testbed::with_nodes(&["a"]).await?, Sink::start().await?);
    let target = elsewhere.server.url.clone();
    let redirect = move |_| std::future::ready((StatusCode::TEMPORARY_REDIRECT, [("location", target.clone())]));
    let front = Server::start(redirect).await?;
    let flags = [&posting_to(&front), r#"--webhook-headers={"X-Key": "s3cret"}"#];
    let lifeboat = bed.lifeboat().flags(&flags).leading().await?;

    bed.cli(&["pause"]).await?.success()?;

    let has_ended =
        async || elsewhere.calls.count("post") > 0 || lifeboat.log().contains("set the URL that it redirects");
    until("the notification has arrived, or has been given up", has_ended).await?;
    assert_eq!(elsewhere.calls.count("post"), 0);
    Ok(())
}

#[tokio::test]
async fn a_leader_that_is_told_to_stop_posts_what_still_waits() -> Result<()> {
    let (bed, sink) = (with_a_pod_on_each(&["a"]).await?, Sink::start().await?);
    let (is_open, gate) = tokio::sync::watch::channel(false);
    let received = sink.received.clone();
    // This webhook asks for a second's patience until the leader has gone, so the notification stays in the queue.
    let chat = Server::start(move |request| {
        let is_open = *gate.borrow();
        received.lock().extend(is_open.then_some(request));
        std::future::ready((
            if is_open { StatusCode::OK } else { StatusCode::TOO_MANY_REQUESTS },
            [("retry-after", "1")],
        ))
    });
    let chat = chat.await?;
    let mut lifeboat = bed.lifeboat().flags(&[&posting_to(&chat), FOR_EACH_NODE]).leading().await?;
    bed.warn("a", 120);
    bed.event("a", "DrainFinished").await?;

    lifeboat.signal("TERM")?;
    lifeboat.logs("handed over").await?;
    is_open.send(true)?;

    eventually("it exits", 30, async || lifeboat.process.exit_code()).await?;
    assert_has(&bodies(&sink).concat(), "Drained a");
    Ok(())
}

#[tokio::test]
async fn a_node_that_needs_a_fence_and_the_brake_are_told_under_the_clusters_name() -> Result<()> {
    let (bed, sink) = (with_metal_nodes(&["a", "b", "c", "d", "e"]).await?, Sink::start().await?);
    let _lifeboat = bed.lifeboat().flags(&[&posting_to(&sink.server), "--cluster-name=shop <1>"]).leading().await?;

    bed.fleet.stop_kubelet("a");
    notified(&sink, "[shop &lt;1&gt;] a needs a fence").await?;
    ["b", "c", "d"].into_iter().for_each(|node| bed.fleet.stop_kubelet(node));

    notified(&sink, "of 5 nodes are silent").await?;
    until("status shows it", async || bed.cli(&["status"]).await.is_ok_and(|it| it.stdout.contains("Brake:"))).await
}

#[tokio::test]
async fn only_the_chosen_events_and_causes_are_told_and_a_blocked_drain_is_one() -> Result<()> {
    let (bed, sink) = (Testbed::with_nodes(&["manual", "spot"]).await?, Sink::start().await?);
    run_pods(&bed, [pod("held", "manual"), shut_budget("held")]).await?;
    let flags = [&posting_to(&sink.server), "--webhook-events=Blocked, finished", "--webhook-causes=manual"];
    let _lifeboat = bed.lifeboat().flags(&flags).leading().await?;

    bed.warn("spot", 120);
    bed.apply(node_drain("by-hand", "manual")).await?;

    until("it has been told", async || !bodies(&sink).is_empty()).await?;
    assert_eq!(bodies(&sink), [r#"{"text":"The drain of manual is blocked. default/held: held by budget held"}"#]);
    Ok(())
}

#[tokio::test]
async fn a_template_that_names_no_events_gets_only_the_two_that_it_knows() -> Result<()> {
    let (bed, sink) = (with_a_pod_on_each(&["a"]).await?, Sink::start().await?);
    let template = format!("--webhook-template={}", bed.plane.write("body.j2", "{{ event }}")?);
    let lifeboat = bed.lifeboat().flags(&[posting_to(&sink.server), template]).leading().await?;
    bed.cli(&["pause"]).await?.success()?;
    lifeboat.logs("is paused").await?;

    bed.warn("a", 120);

    notified(&sink, "finished").await?;
    assert_eq!(bodies(&sink), [r#""started""#, r#""finished""#]);
    Ok(())
}

#[tokio::test]
async fn a_repair_is_told() -> Result<()> {
    let (bed, sink) = (Testbed::with_nodes(&["hung", "b", "c"]).await?, Sink::start().await?);
    run_pods(&bed, [pod("db", "hung")]).await?;
    let launch = bed.lifeboat().policy("rules: [{causes: [Unreachable], repair: true, repairAfter: 1}]")?;
    let _lifeboat = launch.flags(&[posting_to(&sink.server)]).leading().await?;

    bed.fleet.stop_kubelet("hung");

    notified(&sink, "Repairing hung: powering its machine off").await.map(drop)
}
