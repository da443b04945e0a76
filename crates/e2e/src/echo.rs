//! What `test-runtime` and the tests agree on.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Code that starts with this fails to load.
pub const FAIL_TO_LOAD: &str = "fail-to-load";
/// Code that is this and a number of seconds takes that long to load.
pub const DELAY_LOAD: &str = "delay-load ";
/// Code that is this and an address passes each call on to that address.
pub const RELAY: &str = "relay ";
/// The environment variable that holds the code of a `container` function.
pub const CODE_VARIABLE: &str = "TEST_RUNTIME_CODE";

/// The answer to a call.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Echo {
    /// The loaded file, or for a folder a `PATH=CONTENT` line for each file, sorted.
    pub code: String,
    /// The endpoint that loaded it.
    pub loaded_by: String,
    pub entry_point: String,
    pub pod: String,
    pub method: String,
    /// With the query.
    pub target: String,
    pub headers: BTreeMap<String, String>,
    pub body_length: usize,
    pub body_sha256: String,
    pub peer_port: u16,
    /// Calls that this process is serving, has served at most at once, and has begun. All count this one.
    pub in_flight: usize,
    pub peak: usize,
    pub calls: usize,
    /// How often this process has seen the call's `id`.
    pub seen: usize,
    /// The content of the file that `read` names.
    pub file: Option<String>,
    /// The value of the environment variable that `variable` names.
    pub variable: Option<String>,
}

impl Echo {
    /// Its value, or "".
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }
}

pub fn hex(bytes: impl AsRef<[u8]>) -> String {
    bytes.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn sha256(bytes: &[u8]) -> String {
    hex(ring::digest::digest(&ring::digest::SHA256, bytes))
}
