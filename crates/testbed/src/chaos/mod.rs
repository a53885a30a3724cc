//! Storms under faults, on the real control plane.
//!
//! In each round, the `crew` of replicas meets a `storm` and one `trouble`. The API server's audit log, the records
//! and what the simulated machines know then make a `history`, which goes to `lifeboat-judge`.

mod crew;
mod history;
mod storm;
mod trouble;

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use lifeboat_judge::{SECOND, Span, Time, Verdict};

use self::{
    crew::Crew,
    storm::{STABLE, Storm, Twists},
    trouble::{TROUBLES, Trouble},
};
use crate::{Options, Testbed, audit::Audit, cloud::metadata, fleet::Platform, guard, pause};

const VALUES: &[&str] = &[guard::ENABLED[0], metadata::ENABLED[0]];

/// After a trouble, a leader may have to be elected, its requests time out, and its messages come again.
const RECOVERY: Time = 30 * SECOND;

/// Plays one round for each seed, which picks the trouble and its timing.
pub async fn play(seeds: impl IntoIterator<Item = u64>) -> Result<()> {
    let bed = Testbed::start(Options { values: VALUES, audit: true, is_test: false, ..Options::default() }).await?;
    bed.fleet.add_all(&STABLE, Platform::Ec2).await?;
    let (mut crew, mut audit) = (Crew::start(&bed).await?, Audit::default());
    let mut total = Verdict::default();
    for seed in seeds {
        let trouble = TROUBLES[(seed % TROUBLES.len() as u64) as usize];
        let played = round(&bed, &mut crew, &mut audit, seed, trouble).await;
        let (is_guarded, verdict) =
            played.with_context(|| format!("seed {seed}, {trouble:?}\n{}", crew.logs_about(&format!("-{seed}"))))?;
        println!("seed {seed}: {trouble:?}: ok{}", if is_guarded { ", with the guard up" } else { "" });
        total.add(verdict);
    }
    println!("excuses used: {:?}", total.excuses);
    Ok(())
}

/// Returns whether the guard was up throughout, and so was held to its promise, and the judge's verdict.
async fn round(
    bed: &Testbed,
    crew: &mut Crew<'_>,
    audit: &mut Audit,
    seed: u64,
    trouble: Trouble,
) -> Result<(bool, Verdict)> {
    let mut rng = Rng::with_seed(seed);
    let twists = Twists { cordons_first: rng.bool(), reboots: rng.bool(), queue_repeats_the_agent: rng.bool() };
    let storm = Storm::gather(bed, seed, trouble.clock_error(), twists).await?;
    storm.begin_slow_work().await?;
    let (leader, [trouble_after, reload_after]) = (crew.leader().await?, [rng.f64() * 2.0, rng.f64() * 3.0]);
    let (policy, unjudged) = (crew.policy_file(), crew.unjudged().await);
    let began_at = history::now();
    storm.begin_the_drain_to_cancel().await?;
    let troubled = async {
        pause(trouble_after).await;
        trouble.inflict(bed, crew, leader, &storm).await
    };
    let reload = async {
        pause(reload_after).await;
        policy.change(seed)
    };
    let (.., is_guarded) = storm
        .rebooting(async { tokio::try_join!(storm.break_out(), troubled, reload, storm.drain_as_someone_else()) })
        .await?;
    let is_guarded = is_guarded && trouble.spares_the_guard() && crew.unjudged().await == unjudged;
    crew.fill().await?;
    let troubled = Span::new(began_at, history::now() + RECOVERY);
    let has_ended = storm.rebooting(storm.blow_over()).await;
    let evidence = storm.evidence(audit.read_on(&bed.plane)?, troubled, is_guarded).await?;
    let verdict = lifeboat_judge::judge(&evidence.history());
    if let Err(wait) = has_ended {
        bail!("{wait:#}\n{verdict}");
    }
    ensure!(verdict.findings.is_empty(), "{verdict}");
    storm.clear().await.map(|()| (is_guarded, verdict))
}
