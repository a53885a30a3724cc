//! /metrics, /healthz and /readyz.

use std::sync::Arc;

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
    routing::get,
};
use lifeboat_cluster::Controller;

pub fn router(controller: Arc<Controller>) -> Router {
    let router = Router::new().route("/metrics", get(metrics)).route("/healthz", get(health));
    router.route("/readyz", get(readiness)).with_state(controller)
}

async fn metrics(State(controller): State<Arc<Controller>>) -> impl IntoResponse {
    (
        [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")],
        controller.metrics().encode(),
    )
}

async fn health(State(controller): State<Arc<Controller>>) -> impl IntoResponse {
    match controller.stalled_loop() {
        Some(name) => (StatusCode::SERVICE_UNAVAILABLE, format!("the {name} loop has stalled\n")),
        None => (StatusCode::OK, "ok\n".to_owned()),
    }
}

async fn readiness(State(controller): State<Arc<Controller>>) -> impl IntoResponse {
    if controller.is_ready() {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "the caches are not synced\n")
    }
}
