//! Every sample SQS message, and what it means.

#[path = "../../../tests/mangle.rs"]
mod mangle;

use lifeboat_aws::decode::{Decoded, decode};
use lifeboat_provider::message::{Message, Signal, Target};

fn message(body: &[u8]) -> Option<Message> {
    Some(match decode(body).ok()? {
        Decoded::Message(message) => message,
        Decoded::Reservation { id, notice } => Message::Signals(vec![Signal::new(Target::Machine(id), *notice)]),
    })
}

fn gist(body: &[u8]) -> String {
    mangle::gist(&message(body).expect("it decodes")).replace("0123456789abcdef", "")
}

#[test]
fn every_sample_means_what_its_cloud_says() {
    let expected = [
        ("asg-launch-direct-warm-pool", "launch, joins: false"),
        ("asg-launch-eventbridge", "launch, joins: true"),
        ("asg-terminate-direct", "i-0 ScaleIn by 03-02 12:05:00 hook"),
        ("asg-terminate-eventbridge", "i-0 ScaleIn by 03-02 12:05:00 hook"),
        ("asg-terminate-sns", "i-0 ScaleIn by 03-02 12:05:00 hook"),
        ("asg-terminate-to-warm-pool", "i-0 ScaleIn by 03-02 12:05:00 hook"),
        ("asg-test-notification", "ignored"),
        ("capacity-block-expiration", "cr-0 Maintenance by 03-02 12:10:00"),
        ("capacity-reservation-interruption", "i-0 Interruption by 03-02 12:02:00"),
        ("health-closed", "i-0 withdrawn, i-1 withdrawn, i-2 withdrawn"),
        ("health-scheduled", "i-0 Maintenance by 03-16 08:00:00, i-1 Maintenance by 03-16 08:00:00, i-2 withdrawn"),
        ("rebalance", "i-0 Rebalance"),
        ("spot-hibernate", "i-0 Interruption by 03-02 12:00:00 resumable"),
        ("spot-stop", "i-0 Interruption by 03-02 12:02:00"),
        ("spot-terminate", "i-0 Interruption by 03-02 12:02:00"),
        ("state-shutting-down", "i-0 Shutdown by 03-02 12:00:00 inferred"),
        ("state-terminated", "i-0 Shutdown by 03-02 12:00:40 inferred"),
        ("zonal-autoshift", "ignored"),
    ];
    let found: Vec<_> = mangle::samples("aws").into_iter().map(|(name, body)| (name, gist(&body))).collect();
    assert_eq!(found, expected.map(|(name, gist)| (name.to_owned(), gist.to_owned())));
}

#[test]
fn older_names_and_wrong_weekdays_read_the_same() {
    for (name, body) in mangle::samples("aws") {
        let older = String::from_utf8_lossy(&body)
            .replace("EC2 Capacity Reservation", "EC2 Interruptible Capacity Reservation")
            .replace("Capacity Block Expiration", "Capacity Block Reservation Expiration")
            .replace("Mon, ", "Sat, ");
        assert_eq!(gist(older.as_bytes()), gist(&body), "{name}");
    }
}

#[test]
fn no_input_panics_the_decoder() {
    mangle::survives_damage("aws", message);
}
