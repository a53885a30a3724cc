//! How far to believe a witness: the cloud, BMC or fence webhook that reports a machine's power.
//!
//! A witness can be asked about the wrong machine, through a wrong `providerID` or a miswired device. So [`Trust`]
//! remembers what it said of each node while that node was heartbeating, and turns each answer into a [`RatedReading`].
//! [`RatedReading::weigh`] then keeps a doubtful answer away from the [proof rule](crate::proof).

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    hash::{DefaultHasher, Hash, Hasher},
};

use super::{PowerReport, PowerState, Reading};
use crate::{
    model::{
        heartbeat::{Candidate, Liveness, SUSPECT_AFTER},
        node::Machine,
        notice::{Cause, Notice},
    },
    proof,
    util::time::{Shift, SignedDuration, Timestamp, secs},
};

/// A new boot that appears within this time of the machine's start is taken to be that machine's.
const LONGEST_BOOT: SignedDuration = secs(600);
/// Clouds stamp their messages in whole seconds, and a last heartbeat may be on its way.
const STAMP_TOLERANCE: SignedDuration = secs(2);
/// Healthy nodes are read this often in a small cluster. In a large one, they are read at two a second on average.
const SHORTEST_ROUND: SignedDuration = secs(30);
const TIME_PER_NODE: SignedDuration = SignedDuration::from_millis(500);

/// A reading, with how far its witness could be believed about this machine at that time.
#[derive(Clone, Debug, PartialEq)]
pub struct RatedReading {
    /// As the witness gave it. Only [`Self::weigh`] gives a reading that may be used as proof.
    pub reading: Reading,
    statement: Statement,
    confidence: Confidence,
}

/// Why a witness is not believed when it says that a machine is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    Distrusted,
    NeverKnewIt,
    NotSilentYet,
    MayBeFrozen,
}

/// What reading the healthy nodes has shown of one of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coverage<'a> {
    NotReadYet,
    Covered,
    /// The witness gave no state, as for a node that is not in its inventory.
    NoState,
    /// The witness has no such machine, or has another under its name.
    NotFound,
    /// The witness calls the machine off, and the node heartbeats.
    WronglyOff,
    Failed(&'a str),
}

/// What a witness's answer comes to for the machine behind the Node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Statement {
    Running,
    Off,
    Absent,
    AnotherHasItsName,
    /// Stopping or hibernated.
    InBetween,
    NoState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Confidence {
    Distrusted,
    NeverSawThisZone,
    /// It has known this machine, or another in the same project and zone.
    KnowsThisZone,
    /// It has been seen to follow this very boot, and no heartbeat has contradicted it.
    FollowsThisBoot,
}

#[derive(Debug, Default)]
pub struct Trust {
    /// Boxed, since a map keeps about half of its places empty.
    nodes: BTreeMap<String, Box<History>>,
    known_zones: BTreeSet<String>,
    distrusted: BTreeSet<String>,
}

/// What the witness has said of one boot. Ids are kept as hashes, since there is one of these for every node.
#[derive(Debug, Default)]
struct History {
    boot: u64,
    followed: bool,
    started_at: Option<Timestamp>,
    first_denial: Option<Denial>,
    last: Option<Result<Statement, String>>,
    asked_at: Timestamp,
    heartbeat: Option<Timestamp>,
}

/// A witness said that the machine is gone.
#[derive(Clone, Copy, Debug)]
struct Denial {
    at: Timestamp,
    heartbeat: Option<Timestamp>,
}

impl Statement {
    fn of(report: &PowerReport, machine: &Machine) -> Self {
        let ids = machine.instance_id.as_ref().zip(report.instance_id.as_ref());
        match report.state {
            _ if report.absent => Statement::Absent,
            _ if ids.is_some_and(|(ours, read)| ours != read) => Statement::AnotherHasItsName,
            PowerState::On => Statement::Running,
            PowerState::Stopped | PowerState::Destroyed => Statement::Off,
            PowerState::Stopping | PowerState::Frozen => Statement::InBetween,
            PowerState::Unknown => Statement::NoState,
        }
    }
}

impl Trust {
    /// Takes in an answer about `node`.
    pub fn note(&mut self, node: &Candidate, reading: Reading, now: Timestamp) -> RatedReading {
        let (name, machine) = (&node.view.name, &node.view.machine);
        let statement = Statement::of(&reading.report, machine);
        let zone = zone_of(machine);
        if matches!(statement, Statement::Running | Statement::Off | Statement::InBetween) {
            self.known_zones.extend(zone.filter(|zone| !self.known_zones.contains(*zone)).map(str::to_owned));
        }
        let knows_this_zone = zone.is_some_and(|zone| self.known_zones.contains(zone));
        let history = History::of(&mut self.nodes, node);
        // Two questions can be under way at once, and the older answer must not undo the newer.
        if reading.asked_at >= history.asked_at {
            history.asked_at = reading.asked_at;
            history.heartbeat = reading.heartbeat;
            if history.take(node, statement, &reading.report, now) {
                self.distrusted.insert(name.clone());
            } else if statement == Statement::Running {
                self.distrusted.remove(name);
            }
        }
        let is_contradicted = history.first_denial.is_some_and(|denial| denial.heartbeat != node.liveness.heartbeat);
        let confidence = if self.distrusted.contains(name) {
            Confidence::Distrusted
        } else if history.followed && !is_contradicted {
            Confidence::FollowsThisBoot
        } else if history.followed || knows_this_zone {
            Confidence::KnowsThisZone
        } else {
            Confidence::NeverSawThisZone
        };
        RatedReading { reading, statement, confidence }
    }

    pub fn note_failure(&mut self, node: &Candidate, problem: &str, asked_at: Timestamp) {
        let history = History::of(&mut self.nodes, node);
        if asked_at >= history.asked_at {
            history.asked_at = asked_at;
            history.last = Some(Err(problem.to_owned()));
        }
    }

    /// When a healthy node should next be read, in a cluster of this many `nodes`.
    pub fn due_at(&self, node: &Candidate, nodes: usize) -> Timestamp {
        let Some(history) = self.history(node) else { return Timestamp::MIN };
        let wait = match history.last {
            Some(Err(_)) => SHORTEST_ROUND,
            _ if self.is_distrusted(&node.view.name) => SHORTEST_ROUND,
            // One more reading tells a witness that is wrong from a machine that has started again.
            _ if history.first_denial.is_some() && history.heartbeat != node.liveness.heartbeat => {
                return Timestamp::MIN;
            }
            _ => (TIME_PER_NODE * i32::try_from(nodes).unwrap_or(i32::MAX)).max(SHORTEST_ROUND),
        };
        history.asked_at.plus(wait)
    }

    pub fn coverage(&self, node: &Candidate) -> Coverage<'_> {
        let is_distrusted = self.is_distrusted(&node.view.name);
        let Some((history, last)) = self.history(node).and_then(|history| Some((history, history.last.as_ref()?)))
        else {
            return if is_distrusted { Coverage::WronglyOff } else { Coverage::NotReadYet };
        };
        match last {
            Err(problem) => Coverage::Failed(problem),
            Ok(Statement::Absent | Statement::AnotherHasItsName) if is_distrusted || !history.followed => {
                Coverage::NotFound
            }
            Ok(Statement::NoState) => Coverage::NoState,
            Ok(_) if is_distrusted => Coverage::WronglyOff,
            Ok(_) => Coverage::Covered,
        }
    }

    pub fn is_distrusted(&self, node: &str) -> bool {
        self.distrusted.contains(node)
    }

    /// The nodes whose witness called their machine off or absent while they heartbeated.
    pub fn distrusted(&self) -> impl Iterator<Item = &String> {
        self.distrusted.iter()
    }

    /// Takes over an earlier leader's distrust, which could not be learnt again once the node is silent.
    pub fn inherit(&mut self, distrusted: impl IntoIterator<Item = String>) {
        self.distrusted = distrusted.into_iter().collect();
    }

    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.nodes.retain(|name, _| keep(name));
        self.distrusted.retain(|name| keep(name));
    }

    /// When the machine started, going by the last reading that found it running.
    pub fn started_at(&self, node: &Candidate) -> Option<Timestamp> {
        self.history(node)?.started_at
    }

    fn history(&self, node: &Candidate) -> Option<&History> {
        self.nodes.get(&node.view.name).map(Box::as_ref).filter(|history| history.boot == boot_hash(&node.view.machine))
    }
}

impl History {
    fn of<'a>(histories: &'a mut BTreeMap<String, Box<Self>>, node: &Candidate) -> &'a mut Self {
        let (history, boot) = (histories.entry(node.view.name.clone()).or_default(), boot_hash(&node.view.machine));
        if history.boot != boot {
            **history = Self { boot, ..Self::default() };
        }
        history
    }

    /// Takes in an answer. Returns true if the node has now heartbeated after the witness called its machine gone.
    fn take(&mut self, node: &Candidate, statement: Statement, report: &PowerReport, now: Timestamp) -> bool {
        self.last = Some(Ok(statement));
        let names_it = statement != Statement::AnotherHasItsName
            && report.instance_id.is_some()
            && node.view.machine.instance_id.is_some();
        // A new boot that the machine's start does not explain may be another machine that took the Node over.
        let explains = |rebooted: Timestamp| report.started_at.is_some_and(|at| rebooted <= at.plus(LONGEST_BOOT));
        self.followed |= (statement == Statement::Running || names_it) && node.rebooted_at.is_none_or(explains);
        match (statement, self.first_denial) {
            (Statement::Running, _) => {
                self.first_denial = None;
                self.started_at = report.started_at;
            }
            (Statement::InBetween | Statement::NoState, _) => {}
            (_, None) if node.liveness.watch_live => {
                self.first_denial = Some(Denial { at: now, heartbeat: node.liveness.heartbeat });
            }
            // A newcomer that started after the last heartbeat accounts for the new ones.
            (Statement::AnotherHasItsName, Some(denial)) if report.started_at > denial.heartbeat => {}
            (_, denial) => return denial.is_some_and(|denial| denial.is_refuted_by(self.heartbeat)),
        }
        false
    }
}

impl Denial {
    /// A dying machine's last heartbeat can arrive after the denial. It refutes nothing unless it was stamped later
    /// or, should the kubelet's clock be behind, it is at least the second one since.
    fn is_refuted_by(self, heartbeat: Option<Timestamp>) -> bool {
        let Some((before, since)) = self.heartbeat.zip(heartbeat) else { return false };
        since > before && (since > self.at || since >= before.plus(SUSPECT_AFTER))
    }
}

impl RatedReading {
    /// It is this very machine, and not another of its name, that reads as on.
    pub(crate) fn says_running(&self) -> bool {
        self.statement == Statement::Running
    }

    /// The reading as far as it can be believed, and the reason where that is less than the witness said.
    pub fn weigh(&self, notices: &[Notice], liveness: Liveness) -> (Reading, Option<Doubt>) {
        let doubt = self.doubt(notices, liveness);
        let report = match doubt {
            Some(Doubt::MayBeFrozen) => PowerReport { state: PowerState::Frozen, ..self.reading.report.clone() },
            Some(_) => PowerReport::default(),
            // The witness has given the time of the stop, so it confirms no earlier guess.
            None if self.reading.report.stops_by > Some(self.reading.asked_at) => {
                PowerReport { state: PowerState::Unknown, ..self.reading.report.clone() }
            }
            None => self.reading.report.clone(),
        };
        (Reading { report, ..self.reading.clone() }, doubt)
    }

    /// Only a running machine is warned, so a later warning means that the machine has started since this answer.
    pub fn is_outdated_by(&self, notice: &Notice) -> bool {
        self.says_off()
            && notice.cause == Cause::Interruption
            && notice.time.as_second() >= self.reading.asked_at.as_second()
    }

    /// The witness has this very machine, and says that it is off.
    pub fn says_off(&self) -> bool {
        self.statement == Statement::Off
    }

    /// The witness has followed this boot, and the node has not been heard since the notice said that it was gone.
    /// That is enough to begin a graceful drain, though not for force.
    pub(crate) fn agrees_with(&self, notice: &Notice, liveness: Liveness) -> bool {
        let said_gone = notice.deadline.filter(|_| notice.cause == Cause::Shutdown);
        let is_heard_since = said_gone.is_some_and(|at| liveness.heartbeat > Some(at.plus(STAMP_TOLERANCE)));
        self.confidence == Confidence::FollowsThisBoot && !is_heard_since
    }

    fn doubt(&self, notices: &[Notice], liveness: Liveness) -> Option<Doubt> {
        match (self.statement, self.confidence) {
            (Statement::Running | Statement::InBetween | Statement::NoState, _) => None,
            (_, Confidence::Distrusted) => Some(Doubt::Distrusted),
            (Statement::Off, _) if self.is_frozen(notices) => Some(Doubt::MayBeFrozen),
            (Statement::Absent | Statement::AnotherHasItsName, Confidence::NeverSawThisZone) => {
                Some(Doubt::NeverKnewIt)
            }
            // The proof rule itself waits for silence where another machine has the name.
            (Statement::AnotherHasItsName, _) => None,
            (Statement::Off | Statement::Absent, _) => (!liveness.overdue).then_some(Doubt::NotSilentYet),
        }
    }

    /// Only the warning tells whether a reclaimed machine was stopped or hibernated.
    fn is_frozen(&self, notices: &[Notice]) -> bool {
        let report = &self.reading.report;
        let is_warning = |notice: &&Notice| notice.cause == Cause::Interruption && !proof::predates(notice, report);
        let is_believed = |notice: &&Notice| notice.resumable || notice.origin().may_support_a_proof();
        let latest =
            notices.iter().filter(is_warning).filter(is_believed).max_by_key(|notice| (notice.time, notice.resumable));
        report.state == PowerState::Stopped && latest.map_or(report.may_be_frozen, |warning| warning.resumable)
    }
}

impl fmt::Display for Doubt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Distrusted => {
                "the machine is reported off or absent, but so it was earlier while its node sent heartbeats, so that is no proof"
            }
            Self::NeverKnewIt => {
                "the cloud does not find the machine, but Lifeboat may be asking the wrong account or project, so that is no proof"
            }
            Self::NotSilentYet => "the machine is reported off or absent; waiting for the node to fall silent too",
            Self::MayBeFrozen => "the machine is stopped but may be hibernated, so its pods could run again",
        })
    }
}

/// A `providerID` without the machine's own name: `gce://project/zone`.
fn zone_of(machine: &Machine) -> Option<&str> {
    Some(machine.provider_id.as_ref()?.rsplit_once('/')?.0)
}

fn boot_hash(machine: &Machine) -> u64 {
    let mut hasher = DefaultHasher::new();
    let boot = machine.boot_id.as_ref().or(machine.node_uid.as_ref());
    (&machine.provider_id, &machine.instance_id, boot).hash(&mut hasher);
    hasher.finish()
}
