//! What someone who is not the API server can do with the guard's port.

use lifeboat_testbed::{
    guard::{ENABLED, Guard, PATH, TOKEN, leader_guards},
    process::free_port,
    proxy::Proxy,
};
use reqwest::Client;
use tokio::net::TcpStream;

use crate::prelude::*;

async fn idle() -> Result<(Testbed, Guard, Replica)> {
    let bed = Testbed::start(Options { controllers: false, values: ENABLED, ..Options::default() }).await?;
    let guard = Guard::new(&bed).await?;
    let lifeboat = guard.lifeboat(&bed).flags(&["--log-level=debug"]).leading().await?;
    Ok((bed, guard, lifeboat))
}

/// A stranger has no reason to check the certificate.
fn client() -> Result<Client> {
    Ok(Client::builder().no_proxy().tls_danger_accept_invalid_certs(true).build()?)
}

fn review(pod: &str, object: Value) -> String {
    let request = json!({
        "uid": "1", "namespace": "default", "name": pod, "subResource": "eviction",
        "userInfo": {"username": "admin"}, "object": object,
    });
    json!({"request": request}).to_string()
}

/// The answer, or an empty text if the review is turned away.
async fn post(client: &Client, guard: &Guard, path: &str, review: &str) -> String {
    let request = client.post(format!("https://127.0.0.1:{}{path}", guard.port)).body(review.to_owned());
    let answer =
        async { request.header("content-type", "application/json").send().await?.error_for_status()?.text().await };
    answer.await.unwrap_or_default()
}

async fn is_served(guard: &Guard, path: &str) -> bool {
    post(&client().expect("a client"), guard, path, &review("none", json!({}))).await.contains("allowed")
}

#[tokio::test]
async fn a_review_without_the_token_does_nothing_to_a_pod() -> Result<()> {
    let bed = Testbed::with_values(&["a"], ENABLED).await?;
    bed.fleet.place(&["a"], 1, [deployment("web", 1), budget("web", "web", json!({"maxUnavailable": 0}))]).await?;
    bed.cordon("a", true).await?;
    let (guard, pod) = (Guard::new(&bed).await?, bed.fleet.first("web").name);
    let _lifeboat = guard.lifeboat(&bed).leading().await?;
    leader_guards(&bed).await?;
    let (client, review) = (client()?, review(&pod, json!({"deleteOptions": {"gracePeriodSeconds": 1}})));

    for path in ["/evictions", "/evictions/", "/evictions/wrong", &PATH[..PATH.len() - 1], &format!("{PATH}/")] {
        assert_eq!(post(&client, &guard, path, &review).await, "", "{path}");
    }

    assert!(!bed.pod(&pod).await?["metadata"].to_string().contains("lifeboat.sh"));
    let is_held = async || post(&client, &guard, PATH, &review).await.contains("Lifeboat is replacing");
    until("the same review with the token is held", is_held).await
}

#[tokio::test]
async fn only_the_token_that_is_in_the_file_now_is_served_and_none_is_logged() -> Result<()> {
    let (_bed, guard, lifeboat) = idle().await?;
    let (file, second) = (guard.folder.join("token"), "/evictions/the-second");
    until("the first token is served", async || is_served(&guard, PATH).await).await?;

    std::fs::write(&file, "the-second")?;
    until("the second token is served", async || is_served(&guard, second).await).await?;
    assert!(!is_served(&guard, PATH).await);
    std::fs::remove_file(&file)?;
    until("no token is served", async || !is_served(&guard, second).await).await?;

    assert!(!lifeboat.log().contains(TOKEN) && !lifeboat.log().contains("the-second"));
    Ok(())
}

#[tokio::test]
async fn many_large_reviews_at_once_take_little_memory() -> Result<()> {
    let (_bed, guard, lifeboat) = idle().await?;
    let (client, review) = (client()?, review("none", json!({"padding": vec![json!({"": 0}); 37_000]})));
    until("the guard serves", async || is_served(&guard, PATH).await).await?;
    let before = lifeboat.memory("VmHWM")?;

    // On a busy machine, some of so many handshakes take too long.
    let is_answered = async || post(&client, &guard, PATH, &review).await.contains("allowed");
    futures::future::try_join_all((0..64).map(|_| until("the review is answered", &is_answered))).await?;

    let added = lifeboat.memory("VmHWM")? - before;
    assert!(added < 48.0, "{added} MiB");
    Ok(())
}

#[tokio::test]
async fn strangers_do_not_displace_a_connection_that_has_shown_the_token() -> Result<()> {
    let (_bed, guard, _lifeboat) = idle().await?;
    until("the guard serves", async || is_served(&guard, PATH).await).await?;
    let (proxy, client, review) = (Proxy::start(guard.port).await?, client()?, review("none", json!({})));
    let through = Guard { port: proxy.port, folder: guard.folder.clone() };
    assert_has(&post(&client, &through, PATH, &review).await, "allowed");
    // A new connection now leads nowhere, so only the one that is open can carry a review.
    proxy.route_to(vec![free_port()]);

    let mut strangers = Vec::new();
    for _ in 0..400 {
        strangers.push(TcpStream::connect(("127.0.0.1", guard.port)).await?);
    }
    until("the guard has taken them all in", async || is_served(&guard, PATH).await).await?;

    assert_has(&post(&client, &through, PATH, &review).await, "allowed");
    Ok(())
}
