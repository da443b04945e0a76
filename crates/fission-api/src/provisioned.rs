use serde::Deserialize;

use crate::rules::{Checked, not_negative, require};

const MAX_WINDOWS: usize = 32;

/// Keeps pods loaded before any call. Only for `poolmgr`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct ProvisionedConcurrency {
    /// How many pods to keep while no window is open.
    pub target: i32,
    /// The largest target of the open windows replaces `target`, even if it is 0.
    pub windows: Vec<Window>,
}

/// A recurring time with a target of its own.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Window {
    /// Only informative.
    pub name: String,
    /// When it opens, as a cron schedule. It may begin with `CRON_TZ=`.
    pub start: String,
    /// How long it stays open, such as `8h`.
    pub duration: String,
    /// How many pods to keep while it is open.
    pub target: i32,
}

impl ProvisionedConcurrency {
    /// Checks all but the windows' times.
    pub(crate) fn validate(&self) -> Checked {
        let at = "spec.provisionedConcurrency";
        not_negative(format_args!("{at}.target"), self.target)?;
        require(
            self.windows.len() <= MAX_WINDOWS,
            format_args!("{at}.windows"),
            format_args!("may have {MAX_WINDOWS} entries"),
        )?;
        self.windows.iter().enumerate().try_for_each(|(index, window)| {
            not_negative(format_args!("{at}.windows[{index}].target"), window.target)
        })
    }
}
