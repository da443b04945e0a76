//! Decides what a Package needs, from its spec and status alone.

use fission_api::{
    BuildStatus,
    conditions::{BUILD_SUCCEEDED, reasons},
};
use service::Fault;

use crate::{
    builder::Builder,
    record::{Inputs, Record, State},
    report::Report,
    resources::{Archives, Environment, Package, Source, builder_of},
};

#[derive(Debug)]
pub enum Plan<'a> {
    /// Nothing can or need be built.
    Say(Report),
    Build(Build<'a>),
}

#[derive(Debug)]
pub struct Build<'a> {
    /// Waiting for its turn, or running.
    pub record: Record,
    pub archives: &'a Archives,
    pub source: &'a Source,
    pub builder: &'a Builder,
}

pub fn plan<'a>(package: &'a Package, environment: Option<&'a Environment>) -> Plan<'a> {
    let last = Record::of(&package.status);
    let archives = match &package.spec {
        Ok(archives) => archives,
        // The verdict is lost with the condition, so the mended Package is built again.
        Err(fault) => {
            let record = last.map(|record| record.in_state(State::Waiting));
            return Plan::Say(Report::failed(fault, "", record));
        }
    };
    let Some(source) = &archives.source else { return Plan::Say(unbuilt(archives)) };
    let builder = builder_of(source, environment);
    let inputs = Inputs::of(source, builder.as_ref().ok().copied());
    let status = package.status.build_status;
    let verdict = package.status.condition(BUILD_SUCCEEDED);
    let asked = matches!(status, Some(BuildStatus::Pending | BuildStatus::Running));
    let has_code = archives.deployment.is_some();

    let record = match last {
        Some(last @ Record { state: State::Waiting | State::Running, .. }) => {
            if last.inputs == inputs { last } else { next(last, inputs) }
        }
        Some(last) if asked => next(last, inputs),
        // Its owner has put in code of their own.
        Some(last) if has_code && last.deployment != archives.deployment => {
            return Plan::Say(unbuilt(archives));
        }
        Some(last) if is_outdated(&last, &inputs, has_code) => next(last, inputs),
        Some(last) if last.state == State::Succeeded => {
            return Plan::Say(Report::built(None, last));
        }
        Some(last) => {
            let (reason, message) = verdict
                .map_or((reasons::BUILD_FAILED, ""), |verdict| (&verdict.reason, &verdict.message));
            let report = Report::new(BuildStatus::Failed, reason, message, Some(last));
            return Plan::Say(Report { log: None, ..report });
        }
        // Fission built it.
        None if has_code && status == Some(BuildStatus::Succeeded) => {
            let record = Record { inputs, ..Record::default() };
            return Plan::Say(Report::built(None, record.beside(archives)));
        }
        None => {
            let failed = verdict.is_some_and(|verdict| verdict.reason == reasons::BUILD_FAILED);
            if has_code && !asked && !failed {
                return Plan::Say(unbuilt(archives));
            }
            next(Record::default(), inputs)
        }
    };
    let record = if record.state == State::Waiting { record.beside(archives) } else { record };
    match builder {
        Ok(builder) => Plan::Build(Build { record, archives, source, builder }),
        Err(Fault { reason: reason @ reasons::ENVIRONMENT_NOT_FOUND, message }) => {
            Plan::Say(Report::new(BuildStatus::Pending, reason, &message, Some(record)))
        }
        Err(fault) => Plan::Say(Report::failed(&fault, "", Some(record))),
    }
}

fn next(last: Record, inputs: Inputs) -> Record {
    Record { attempt: last.attempt.wrapping_add(1), state: State::Waiting, inputs, ..last }
}

/// A builder that is missing, now or when Fission's build was taken over, outdates nothing.
fn is_outdated(last: &Record, now: &Inputs, has_code: bool) -> bool {
    let comparable = !last.inputs.builder.is_empty() && !now.builder.is_empty();
    last.inputs.source != now.source
        || (comparable && last.inputs.builder != now.builder)
        || (comparable && last.state == State::Failed && last.inputs.pod != now.pod)
        || (last.state == State::Succeeded && !has_code)
}

fn unbuilt(archives: &Archives) -> Report {
    if archives.deployment.is_none() {
        let message = "spec: has neither a source nor a deployment archive";
        return Report::failed(&Fault::new(reasons::INVALID_SPEC, message), "", None);
    }
    let message = "the deployment archive needs no build";
    Report::new(BuildStatus::None, reasons::NO_BUILD_REQUIRED, message, None)
}

#[cfg(test)]
mod tests;
