//! Why a Kubernetes call failed, and what that means.

use kube::core::Status;
use lifeboat_core::util::text;
use lifeboat_engine::{Fault, FaultKind};

use crate::kube::connections::{Dead, root_cause};

/// The API server has no other sign for a pod that a ResourceQuota has no room for.
pub(crate) const OVER_QUOTA: &str = "exceeded quota";

#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    #[error("{}", explain(.0))]
    Refused(Box<Status>),
    #[error("the API server did not answer in time")]
    TimedOut,
    #[error("cannot reach the API server: {0}")]
    Unreachable(String),
    #[error("no longer the leader")]
    NotLeader,
}

impl From<Failure> for Fault {
    fn from(failure: Failure) -> Self {
        let kind = if matches!(failure, Failure::TimedOut) {
            FaultKind::TimedOut
        } else if failure.is_gone() {
            FaultKind::Gone
        } else if failure.is_budget() {
            FaultKind::Budget
        } else if failure.is_several_budgets() {
            FaultKind::SeveralBudgets
        } else if failure.is_load_shedding() {
            FaultKind::Overloaded
        } else if failure.is_forbidden_by_rbac() {
            FaultKind::Denied
        } else if failure.is_admission() || matches!(failure.code(), Some(400 | 403 | 422)) {
            FaultKind::Refused
        } else {
            FaultKind::Other
        };
        Self::new(kind, failure)
    }
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused(status),
            other if root_cause(&other).is::<Dead>() => Self::TimedOut,
            other => Self::Unreachable(text::line(&root_cause(&other).to_string(), 200)),
        }
    }
}

impl Failure {
    pub fn status(&self) -> Option<&Status> {
        match self {
            Self::Refused(status) => Some(status),
            Self::TimedOut | Self::Unreachable(_) | Self::NotLeader => None,
        }
    }

    pub fn code(&self) -> Option<u16> {
        self.status().map(|status| status.code)
    }

    pub fn is_not_found(&self) -> bool {
        self.status().is_some_and(Status::is_not_found)
    }

    pub(crate) fn is_conflict(&self) -> bool {
        self.status().is_some_and(Status::is_conflict)
    }

    pub(crate) fn is_already_there(&self) -> bool {
        self.status().is_some_and(Status::is_already_exists)
    }

    /// Use this where a step for a pod also needs a request about another object. A 404 for that object would be taken
    /// to mean that the pod is gone, so it becomes a plain refusal.
    pub(crate) fn not_about_the_pod(mut self) -> Self {
        if let Self::Refused(status) = &mut self
            && status.is_not_found()
        {
            status.code = 422;
            status.reason = "Invalid".to_owned();
        }
        self
    }

    fn says(&self, text: &str) -> bool {
        self.status().is_some_and(|status| status.message.contains(text))
    }

    pub fn is_forbidden_by_rbac(&self) -> bool {
        self.status().is_some_and(is_rbac)
    }

    /// The object is deleted, or its name now belongs to another UID. Other conflicts do not mean that.
    pub(crate) fn is_gone(&self) -> bool {
        match self.code() {
            Some(404) => !self.is_admission(),
            Some(409) => self.says("UID in"),
            Some(422) => self.says("metadata.uid"),
            _ => false,
        }
    }

    pub(crate) fn is_budget(&self) -> bool {
        let details = self.status().and_then(|status| status.details.as_ref());
        details.is_some_and(|details| details.causes.iter().any(|cause| cause.reason == "DisruptionBudget"))
    }

    pub(crate) fn is_several_budgets(&self) -> bool {
        self.says("more than one PodDisruptionBudget")
    }

    pub(crate) fn is_over_quota(&self) -> bool {
        self.says(OVER_QUOTA)
    }

    pub(crate) fn is_admission(&self) -> bool {
        ["admission webhook", "failed calling webhook", "ValidatingAdmissionPolicy"].iter().any(|text| self.says(text))
    }

    /// A webhook or a policy has judged the request and said no, which is more than a webhook that is down has done.
    pub(crate) fn is_denied_by_admission(&self) -> bool {
        self.is_admission() && (self.says("denied the request") || self.says("denied request"))
    }

    /// Whether the server is overloaded: it has either said so, or not answered in time.
    pub(crate) fn is_pressure(&self) -> bool {
        matches!(self, Self::TimedOut) || self.is_load_shedding()
    }

    pub(crate) fn is_load_shedding(&self) -> bool {
        matches!(self.code(), Some(429 | 503 | 504)) && !self.is_budget() && !self.is_admission()
    }
}

pub(crate) fn is_rbac(status: &Status) -> bool {
    status.code == 403 && status.message.contains(" cannot ") && status.message.contains(" resource \"")
}

fn explain(status: &Status) -> String {
    let message = text::line(&status.message, 300);
    match status.code {
        401 => "the API server refused the credentials: check the kubeconfig or the service account's token".to_owned(),
        403 if is_rbac(status) => format!("{message}: grant that permission, as the Helm chart's roles do"),
        _ => message,
    }
}
