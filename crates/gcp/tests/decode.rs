//! Every sample log entry, and what it means.

#[path = "../../../tests/mangle.rs"]
mod mangle;

use lifeboat_gcp::decode::decode;

#[test]
fn every_sample_means_what_its_cloud_says() {
    let expected = [
        ("automatic-restart", "ignored"),
        ("delete-failed", "G withdrawn"),
        ("delete-first", "G Shutdown by 03-02 12:02:00 inferred"),
        ("guest-terminate", "G Shutdown by 03-02 12:00:45 inferred"),
        ("host-error", "G Shutdown by 03-02 12:00:00 inferred"),
        ("mig-recreate", "G Shutdown by 03-02 12:00:30 inferred"),
        ("preempted", "G Interruption by 03-02 12:00:30"),
        ("stop-first", "G Shutdown by 03-02 12:02:00 inferred"),
        ("stop-last", "G Shutdown by 03-02 12:00:47 inferred"),
        ("terminate-on-host-maintenance", "G Shutdown by 03-02 12:01:40 inferred"),
        ("upcoming-maintenance", "G Maintenance by 03-09 12:00:00"),
        ("upcoming-maintenance-completed", "G withdrawn"),
    ];
    let gist =
        |body: &[u8]| mangle::gist(&decode(body).unwrap()).replace("gce://demo-project/us-central1-a/demo-node-1", "G");
    let found: Vec<_> = mangle::samples("gcp").into_iter().map(|(name, body)| (name, gist(&body))).collect();
    assert_eq!(found, expected.map(|(name, gist)| (name.to_owned(), gist.to_owned())));
}

#[test]
fn no_input_panics_the_decoder() {
    mangle::survives_damage("gcp", |body| decode(body).ok());
}
