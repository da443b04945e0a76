//! A desired condition that owns its message.

use fission_api::conditions::READY;
use model::{DesiredCondition, Fault, reasons};

pub struct Condition {
    type_: &'static str,
    pub status: bool,
    pub why: Fault,
}

impl Condition {
    pub fn new(type_: &'static str, status: bool, reason: &'static str, message: &str) -> Self {
        Self { type_, status, why: Fault::new(reason, message) }
    }

    pub fn ready(outcome: Result<(), Fault>, message: &str) -> Self {
        match outcome {
            Ok(()) => Self::new(READY, true, reasons::AVAILABLE, message),
            Err(why) => Self { type_: READY, status: false, why },
        }
    }

    pub fn desired(&self) -> DesiredCondition<'_> {
        DesiredCondition { status: self.status, ..self.why.condition(self.type_) }
    }
}
