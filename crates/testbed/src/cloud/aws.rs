//! The few SQS, EC2 and Auto Scaling calls that Lifeboat makes, answered from the simulated machines.

use std::{collections::HashMap, ops::Deref, sync::Arc, time::Instant};

use anyhow::Result;
use axum::http::StatusCode;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::sqs::Queue;
use crate::{
    fleet::{Fleet, Machine, Platform, Power},
    server::{Calls, Clock, Fault, Request, Server},
};

/// Small, so that tests cross page boundaries.
const PAGE: usize = 2;
const LIFELIKE_PAGE: usize = 1000;
/// AWS refuses a request that was signed at a time this far from its own.
const SIGNATURE_LASTS: SignedDuration = SignedDuration::from_mins(5);

pub struct Aws {
    pub server: Server,
    state: Arc<State>,
}

pub struct State {
    fleet: Fleet,
    queue: Queue,
    pub calls: Calls,
    /// For the dates of replies, launch times and signatures. The times in a message are up to whoever sends it.
    pub clock: Clock,
    /// The lifecycle actions, by instance id, or by `instance/hook` where they have a name of their own.
    pub hooks: Mutex<HashMap<String, Hook>>,
    pub hook_timeout: Mutex<u64>,
    /// What `DescribeInstanceStatus` adds about an instance, in XML. Like moto, it ignores the call's filters.
    statuses: Mutex<HashMap<String, String>>,
}

#[derive(Clone, Debug)]
pub struct Hook {
    pub renewed_at: Instant,
    pub heartbeats: usize,
    pub completed: Option<(Instant, String)>,
}

type Answer = (StatusCode, String);

impl Deref for Aws {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}

impl Aws {
    pub async fn start(fleet: &Fleet) -> Result<Self> {
        let ((queue, calls, hooks, statuses), hook_timeout) = (Default::default(), Mutex::new(300));
        let clock = Clock::default();
        let state = Arc::new(State { fleet: fleet.clone(), queue, calls, clock, hooks, hook_timeout, statuses });
        let shared = state.clone();
        Ok(Self {
            server: Server::with_clock(state.clock.clone(), move |request| shared.clone().answer(request)).await?,
            state,
        })
    }

    pub fn queue_url(&self) -> String {
        format!("{}/123456789012/lifeboat", self.server.url)
    }

    pub fn environment(&self) -> Vec<(String, String)> {
        vec![("AWS_ENDPOINT_URL".into(), self.server.url.clone()), ("LIFEBOAT_SQS_QUEUE_URL".into(), self.queue_url())]
    }
}

impl State {
    pub fn send(&self, body: &str) {
        self.queue.send(body);
    }

    /// Messages that have not been deleted.
    pub fn depth(&self) -> usize {
        self.queue.depth()
    }

    pub fn acknowledged_at(&self, body: &str) -> Option<Timestamp> {
        self.queue.deleted_at(body)
    }

    pub fn purge(&self) {
        self.queue.purge();
    }

    /// Begins a lifecycle action, and sends the sample message of that name for it.
    pub fn begin_hook(&self, sample: &str, instance: &str) {
        self.hooks
            .lock()
            .insert(instance.to_owned(), Hook { renewed_at: Instant::now(), heartbeats: 0, completed: None });
        self.send(&crate::notices::aws(sample, instance, Timestamp::now()));
    }

    /// Begins a lifecycle action of this name that is already `age` seconds old, and returns its key.
    pub fn begin_named_hook(&self, sample: &str, instance: &str, name: &str, age: i64) -> String {
        let (key, renewed_at) = (format!("{instance}/{name}"), Instant::now());
        self.hooks.lock().insert(key.clone(), Hook { renewed_at, heartbeats: 0, completed: None });
        let body = crate::notices::aws(sample, instance, crate::notices::from_now(-age));
        let body = body.replace("demo-drain", name).replace("demo-launch", name);
        let body = body.replace(r#""LifecycleActionToken": ""#, &format!(r#""LifecycleActionToken": "{name}-"#));
        let fleet = self.fleet.lock();
        let cluster =
            fleet.machines.values().find(|machine| machine.instance_id == instance).map_or("demo", |m| m.cluster);
        self.send(&body.replace("demo-nodes", &format!("{cluster}-nodes")));
        key
    }

    pub fn fail_check(&self, instance: &str, check: &str, since: Timestamp) {
        let details = format!("<details><item><impairedSince>{since:.0}</impairedSince></item></details>");
        self.statuses.lock().insert(instance.into(), format!("<{check}><status>impaired</status>{details}</{check}>"));
    }

    pub fn schedule_retirement(&self, instance: &str, description: &str, start: Timestamp) {
        let event = format!(
            "<eventsSet><item><instanceEventId>instance-event-1</instanceEventId><code>instance-retirement</code>\
             <description>{description}</description><notBefore>{start:.0}</notBefore></item></eventsSet>"
        );
        self.statuses.lock().insert(instance.into(), event);
    }

    pub fn hook(&self, instance: &str) -> Hook {
        self.hooks.lock()[instance].clone()
    }

    async fn answer(self: Arc<Self>, request: Request) -> Answer {
        if let Some(action) = request.header("x-amz-target").strip_prefix("AmazonSQS.") {
            let error = |status, kind: &str| {
                (status, json!({"__type": format!("com.amazonaws.sqs#{kind}"), "message": kind}).to_string())
            };
            if self.has_expired(&request) {
                return error(StatusCode::FORBIDDEN, "SignatureDoesNotMatch");
            }
            let body: Value = serde_json::from_str(&request.body).unwrap_or_default();
            return match self.calls.enter(action).await {
                Some(Fault::Denied) => {
                    let message = "User: arn:aws:sts::123456789012:assumed-role/node-role/i-1 is not authorized";
                    (
                        StatusCode::FORBIDDEN,
                        json!({"__type": "com.amazonaws.sqs#AccessDenied", "message": message}).to_string(),
                    )
                }
                Some(_) => error(StatusCode::INTERNAL_SERVER_ERROR, "InternalError"),
                None if !crate::api::text(&body["QueueUrl"]).ends_with("/lifeboat") => {
                    error(StatusCode::BAD_REQUEST, "AWS.SimpleQueueService.NonExistentQueue")
                }
                None => (StatusCode::OK, self.queue.answer(action, &body).await.to_string()),
            };
        }
        let form: HashMap<String, String> = url::form_urlencoded::parse(request.body.as_bytes()).into_owned().collect();
        let action = form.get("Action").cloned().unwrap_or_default();
        match (self.calls.enter(&action).await, action.contains("Instance")) {
            (_, true) if self.has_expired(&request) => ec2_error(StatusCode::BAD_REQUEST, "RequestExpired"),
            (_, false) if self.has_expired(&request) => {
                scaling_error(StatusCode::FORBIDDEN, "SignatureDoesNotMatch", "Signature expired")
            }
            (Some(Fault::Denied), true) => ec2_error(StatusCode::FORBIDDEN, "UnauthorizedOperation"),
            (Some(_), true) => ec2_error(StatusCode::SERVICE_UNAVAILABLE, "RequestLimitExceeded"),
            (Some(Fault::Denied), false) => scaling_error(StatusCode::FORBIDDEN, "AccessDenied", "not authorized"),
            (Some(_), false) => scaling_error(StatusCode::INTERNAL_SERVER_ERROR, "ResourceContention", "try again"),
            (None, true) if action == "DescribeInstanceStatus" => self.instance_statuses(&form),
            (None, true) => self.ec2(&action, &form),
            (None, false) => self.auto_scaling(&action, &form),
        }
    }

    fn has_expired(&self, request: &Request) -> bool {
        let signed_at = request.header("x-amz-date").parse::<Timestamp>();
        signed_at.is_ok_and(|at| at.duration_since(self.clock.at(Timestamp::now())).abs() > SIGNATURE_LASTS)
    }

    fn ec2(&self, action: &str, form: &HashMap<String, String>) -> Answer {
        let is_id = |key: &str| key.starts_with("InstanceId.") || key.starts_with("Filter.1.Value.");
        let ids: Vec<_> = form.iter().filter(|(key, _)| is_id(key)).map(|(_, id)| id).collect();
        if ids.len() > 200 {
            return ec2_error(StatusCode::BAD_REQUEST, "FilterLimitExceeded");
        }
        let reserved = form.get("Filter.1.Name").is_some_and(|name| name == "capacity-reservation-id");
        let mut fleet = self.fleet.lock();
        let is_wanted = |name: &str, id| if reserved { name.starts_with("reserved") } else { ids.contains(&id) };
        let shows_managed = form.get("IncludeManagedResources").is_some_and(|value| value == "true");
        let is_listed =
            |machine: &Machine| machine.platform == Platform::Ec2 && (shows_managed || !machine.service_managed);
        let machines = fleet.machines.iter().filter(|(_, machine)| is_listed(machine));
        let mut nodes: Vec<_> =
            machines.filter(|(name, m)| is_wanted(name, &m.instance_id)).map(|(name, _)| name.clone()).collect();
        nodes.sort();
        let mut body = String::new();
        if action == "DescribeInstances" {
            let first = form.get("NextToken").and_then(|token| token.parse().ok()).unwrap_or(0);
            let size = if self.fleet.lifelike { LIFELIKE_PAGE } else { PAGE };
            let page = nodes
                .iter()
                .skip(first)
                .take(size)
                .filter_map(|node| Some(instance(node, &fleet.read(node)?, &self.clock)));
            body = format!("<reservationSet>{}</reservationSet>", page.collect::<String>());
            if first + size < nodes.len() {
                body += &format!("<nextToken>{}</nextToken>", first + size);
            }
        } else {
            let power = if action == "StopInstances" { Power::Stopped } else { Power::Terminated };
            nodes.iter().for_each(|node| fleet.set_power(node, power));
        }
        (StatusCode::OK, format!("<{action}Response>{body}</{action}Response>"))
    }

    fn instance_statuses(&self, form: &HashMap<String, String>) -> Answer {
        let shows_managed = form.get("IncludeManagedResources").is_some_and(|value| value == "true");
        let is_managed =
            |id: &String| self.fleet.lock().machines.values().any(|it| it.instance_id == *id && it.service_managed);
        let item = |(id, status)| format!("<item><instanceId>{id}</instanceId>{status}</item>");
        let set = format!(
            "<instanceStatusSet>{}</instanceStatusSet>",
            self.statuses
                .lock()
                .iter()
                .filter(|(id, _)| shows_managed || !is_managed(id))
                .map(item)
                .collect::<String>()
        );
        (StatusCode::OK, format!("<DescribeInstanceStatusResponse>{set}</DescribeInstanceStatusResponse>"))
    }

    fn auto_scaling(&self, action: &str, form: &HashMap<String, String>) -> Answer {
        let (timeout, mut hooks) = (*self.hook_timeout.lock(), self.hooks.lock());
        let field = |name| form.get(name).cloned().unwrap_or_default();
        let named = format!("{}/{}", field("InstanceId"), field("LifecycleHookName"));
        let key = if hooks.contains_key(&named) { named } else { field("InstanceId") };
        let waiting = hooks.get_mut(&key);
        let waiting = waiting.filter(|hook| hook.completed.is_none() && hook.renewed_at.elapsed().as_secs() < timeout);
        let mut result = String::new();
        match (action, waiting) {
            ("DescribeLifecycleHooks", _) => {
                result = format!(
                    "<LifecycleHooks><member><HeartbeatTimeout>{timeout}</HeartbeatTimeout></member></LifecycleHooks>"
                );
            }
            (_, None) => {
                return scaling_error(
                    StatusCode::BAD_REQUEST,
                    "ValidationError",
                    "No active Lifecycle Action found with that token",
                );
            }
            ("CompleteLifecycleAction", Some(hook)) => {
                hook.completed = Some((Instant::now(), form["LifecycleActionResult"].clone()))
            }
            (_, Some(hook)) => (hook.renewed_at, hook.heartbeats) = (Instant::now(), hook.heartbeats + 1),
        }
        (StatusCode::OK, format!("<{action}Response><{action}Result>{result}</{action}Result></{action}Response>"))
    }
}

fn instance(node: &str, machine: &Machine, clock: &Clock) -> String {
    let (state, reason) = match machine.power {
        Power::On => ("running", ""),
        Power::Stopped => ("stopped", "Client.UserInitiatedShutdown"),
        Power::Hibernated => ("stopped", "Client.UserInitiatedHibernate"),
        Power::Terminated => ("terminated", "Server.SpotInstanceTermination"),
    };
    let kind = if node.ends_with("ultraserver") { "p6e-gb200.36xlarge" } else { "m5.large" };
    let tag = if machine.tagged { "aws-node-termination-handler/managed" } else { "Name" };
    let (cluster, group) = (format!("kubernetes.io/cluster/{}", machine.cluster), format!("{}-nodes", machine.cluster));
    let tags = [(tag, "true"), (&cluster, "owned"), ("aws:autoscaling:groupName", &group)];
    let tags = tags.map(|(key, value)| format!("<item><key>{key}</key><value>{value}</value></item>")).concat();
    format!(
        "<item><instancesSet><item><instanceId>{}</instanceId><instanceState><name>{state}</name></instanceState>\
         <stateReason><code>{reason}</code></stateReason><launchTime>{:.0}</launchTime><instanceType>{kind}</instanceType>\
         <privateDnsName>{node}</privateDnsName><placement><availabilityZone>us-east-1a</availabilityZone></placement>\
         <tagSet>{tags}</tagSet></item></instancesSet></item>",
        machine.instance_id,
        clock.at(machine.started_at)
    )
}

fn ec2_error(status: StatusCode, code: &str) -> Answer {
    (
        status,
        format!("<Response><Errors><Error><Code>{code}</Code><Message>{code}</Message></Error></Errors></Response>"),
    )
}

fn scaling_error(status: StatusCode, code: &str, message: &str) -> Answer {
    (status, format!("<ErrorResponse><Error><Code>{code}</Code><Message>{message}</Message></Error></ErrorResponse>"))
}
