//! The one loop over the engine: it passes inputs in, reads the clock, and starts a task for each request.

use std::{collections::HashMap, sync::Arc, time::Duration};

use kube::runtime::watcher;
use lifeboat_engine::{DeliveryId, Engine, Input, Now, Output, Reply, Request, RequestId, Role, Watched};
use lifeboat_provider::Disposition;
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinSet,
    time::{Instant, timeout_at},
};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    clocks::ProviderClocks,
    devices,
    election::ElectionInputs,
    followed::SharedWatches,
    handle::{DriverCommand, Handle, SourceInbox},
    policy,
    recent_reads::RecentReads,
    sources,
};
use crate::{
    execute::Executor,
    kube::{
        Kube,
        watch::{self, Watch},
    },
    objects::Pod,
    telemetry::{Telemetry, watchdog::Watchdog},
};

const MOST_WAITING: usize = 512;
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

struct Driver {
    engine: Engine,
    handle: Handle,
    executor: Arc<Executor>,
    telemetry: Telemetry,
    election_inputs: Arc<ElectionInputs>,
    epoch: Instant,
    clocks: ProviderClocks,
    /// Ends every task that this leadership started.
    leading: CancellationToken,
    watches: HashMap<RequestId, DropGuard>,
    shared_watches: SharedWatches,
    guards_reads: Arc<RecentReads>,
    deliveries: HashMap<DeliveryId, oneshot::Sender<Disposition>>,
    last_delivery: DeliveryId,
    awaiting_quiet: Option<oneshot::Sender<()>>,
}

/// The driver runs until the set is dropped.
pub fn start(
    executor: &Arc<Executor>,
    telemetry: &Telemetry,
    election_inputs: &Arc<ElectionInputs>,
    guards_reads: &Arc<RecentReads>,
    watchdog: &Arc<Watchdog>,
) -> (Handle, JoinSet<()>) {
    let (commands, received) = mpsc::channel(MOST_WAITING);
    let handle = Handle { commands };
    let driver = Driver {
        engine: Engine::new(executor.config.for_engine(&executor.providers)),
        handle: handle.clone(),
        executor: executor.clone(),
        telemetry: telemetry.clone(),
        election_inputs: election_inputs.clone(),
        epoch: Instant::now(),
        clocks: ProviderClocks::default(),
        leading: CancellationToken::new(),
        watches: HashMap::new(),
        shared_watches: SharedWatches::default(),
        guards_reads: guards_reads.clone(),
        deliveries: HashMap::new(),
        last_delivery: 0,
        awaiting_quiet: None,
    };
    (handle, JoinSet::from_iter([driver.run(received, watchdog.clone())]))
}

impl Driver {
    async fn run(mut self, mut received: mpsc::Receiver<DriverCommand>, watchdog: Arc<Watchdog>) {
        let (watched, mut commands) = (watchdog.watch("engine"), Vec::new());
        loop {
            watched.turn();
            let latest = Instant::now() + LONGEST_SLEEP;
            let wake = self.engine.next_wake().map_or(latest, |at| latest.min(self.epoch + at));
            // All that has come is taken in before the next poll, so that a burst shares one plan.
            let _ = timeout_at(wake, received.recv_many(&mut commands, MOST_WAITING)).await;
            // The engine needs a cloud's clock before any of the messages and readings that have just come.
            for input in self.clocks.changes(&self.executor.providers, Kube::now()) {
                self.engine.handle(self.now(), input);
            }
            for command in commands.drain(..) {
                self.take_command(command);
            }
            while let Some(output) = self.engine.poll(self.now()) {
                self.carry_out(output);
            }
            if let Some(waiter) = self.awaiting_quiet.take_if(|_| self.engine.is_quiet()) {
                let _ = waiter.send(());
            }
        }
    }

    fn now(&self) -> Now {
        Now { wall: Kube::now(), steady: self.epoch.elapsed() }
    }

    fn take_command(&mut self, command: DriverCommand) {
        let input = match command {
            DriverCommand::Input(input) => input,
            DriverCommand::Deliver(source, message, settle) => {
                self.last_delivery += 1;
                self.deliveries.insert(self.last_delivery, settle);
                Input::Message(self.last_delivery, source, message)
            }
            DriverCommand::Review(mut review, answer) => {
                let step = self.engine.review(self.now(), &mut review);
                return drop(answer.send((review, step)));
            }
            DriverCommand::Lead(notes) => {
                self.begin_leading();
                Input::Role(Role::Leader(Box::new(notes)))
            }
            DriverCommand::Leave(quiet) => {
                self.awaiting_quiet = Some(quiet);
                Input::Role(Role::Leaving)
            }
            DriverCommand::StandBy => {
                self.leading.cancel();
                self.watches.clear();
                self.deliveries.clear();
                self.telemetry.metrics.stand_by();
                Input::Role(Role::Standby)
            }
        };
        self.engine.handle(self.now(), input);
    }

    fn begin_leading(&mut self) {
        self.leading = CancellationToken::new();
        self.telemetry.metrics.leader.set(1);
        for source in self.executor.providers.sources.clone() {
            let inbox =
                SourceInbox { name: source.name(), engine: self.handle.clone(), telemetry: self.telemetry.clone() };
            self.spawn(sources::run(
                source,
                Arc::new(inbox),
                self.executor.config.dry_run,
                self.election_inputs.clone(),
            ));
        }
        for power in self.executor.providers.power.clone() {
            self.spawn(devices::run(power, self.executor.clone(), self.telemetry.health.clone()));
        }
        let (executor, health) = (self.executor.clone(), self.telemetry.health.clone());
        self.spawn(async move { policy::publish(&executor, &health).await });
    }

    fn carry_out(&mut self, output: Output) {
        match output {
            Output::Send(id, request) => self.send(id, request),
            Output::StopWatch(id) => drop(self.watches.remove(&id)),
            Output::Prefetch(node) => {
                let reads = self.guards_reads.clone();
                tokio::spawn(async move { reads.prefetch(node).await });
            }
            Output::Settle(id, disposition) => drop(self.deliveries.remove(&id).map(|settle| settle.send(disposition))),
            Output::Announce(announcement) => self.telemetry.announce(announcement),
        }
    }

    fn send(&mut self, id: RequestId, request: Arc<Request>) {
        if let Request::Watch(which) = &*request {
            match which {
                Watched::Node(node) => self.watch_pods(id, watch::pods_on(node)),
                Watched::Guarded => self.watch_pods(id, watch::guarded_pods()),
                Watched::Workload(key) => {
                    let follower = self.shared_watches.follow(id, key, &self.executor.kube, &self.telemetry);
                    let (stop, engine) = (self.stop_of(id), self.handle.clone());
                    self.spawn(async move {
                        stop.run_until_cancelled(follower.run(engine.clone())).await;
                        // It may have been stopped before it could answer. A second reply matches no request.
                        engine.tell(Input::Reply(id, Ok(Reply::Done))).await;
                    });
                }
            }
        } else {
            let (executor, engine) = (self.executor.clone(), self.handle.clone());
            self.spawn(async move { engine.tell(Input::Reply(id, executor.execute(&request).await)).await });
        }
    }

    fn watch_pods(&mut self, id: RequestId, which: watcher::Config) {
        let mut watch = Watch::<Pod>::new(self.executor.kube.all(), which, self.telemetry.on_watch_failure());
        let (stop, engine) = (self.stop_of(id), self.handle.clone());
        self.spawn(async move {
            let mut change = stop.run_until_cancelled(watch.next()).await;
            engine.tell(Input::Reply(id, Ok(Reply::Done))).await;
            while let Some(pods) = change {
                engine.tell(Input::Pods(id, pods.map(|pod| pod.view()))).await;

                change = stop.run_until_cancelled(watch.next()).await;
            }
        });
    }

    fn stop_of(&mut self, watch: RequestId) -> CancellationToken {
        let stop = CancellationToken::new();
        self.watches.insert(watch, stop.clone().drop_guard());
        stop
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        // Boxed, since the wrapping future would otherwise hold its own copy of the task.
        tokio::spawn(self.leading.clone().run_until_cancelled_owned(Box::pin(task)));
    }
}
