//! The two specialize endpoints.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{fs, io};

use axum::Json;
use axum::extract::State;
use axum::http::HeaderMap;
use e2e::{CODE_VARIABLE, DELAY_LOAD, FAIL_TO_LOAD};
use parking_lot::Mutex;
use serde::Deserialize;

use crate::{ErrorResponse, Runtime, error_response};

pub struct Loaded {
    pub code: String,
    pub endpoint: &'static str,
    pub entry_point: String,
}

#[derive(Default)]
pub struct Functions {
    only: OnceLock<Arc<Loaded>>,
    /// In an `infinite` environment, by UID.
    shared: Mutex<HashMap<String, Arc<Loaded>>>,
}

impl Functions {
    pub fn load_from_variable(&self) -> io::Result<()> {
        let Ok(code) = std::env::var(CODE_VARIABLE) else { return Ok(()) };
        if code.starts_with(FAIL_TO_LOAD) {
            return Err(io::Error::other(code));
        }
        self.only.get_or_init(|| Loaded { code, endpoint: "", entry_point: String::new() }.into());
        Ok(())
    }

    pub fn called_by(&self, headers: &HeaderMap) -> Result<Arc<Loaded>, ErrorResponse> {
        let by_uid = || {
            let uid = headers.get("x-fission-function-uid")?.to_str().ok()?;
            self.shared.lock().get(uid).cloned()
        };
        self.only
            .get()
            .cloned()
            .or_else(by_uid)
            .ok_or_else(|| error_response("no function is loaded"))
    }

    fn add(&self, path: &Path, loaded: Loaded) -> Result<(), ErrorResponse> {
        let is_new = match &*path.file_name().unwrap_or_default().to_string_lossy() {
            "user" | "deployarchive" => self.only.set(loaded.into()).is_ok(),
            uid => self.shared.lock().insert(uid.to_owned(), loaded.into()).is_none(),
        };
        is_new.then_some(()).ok_or_else(|| error_response("a function is loaded already"))
    }
}

#[derive(Deserialize)]
pub struct SpecializeRequest {
    filepath: PathBuf,
    #[serde(rename = "functionName")]
    entry_point: String,
}

pub async fn version_1(State(runtime): State<Arc<Runtime>>) -> Result<(), ErrorResponse> {
    let order = SpecializeRequest { filepath: "/userfunc/user".into(), entry_point: String::new() };
    load(&runtime, "/specialize", order).await
}

pub async fn version_2(
    State(runtime): State<Arc<Runtime>>,
    Json(order): Json<SpecializeRequest>,
) -> Result<(), ErrorResponse> {
    load(&runtime, "/v2/specialize", order).await
}

async fn load(
    runtime: &Runtime,
    endpoint: &'static str,
    order: SpecializeRequest,
) -> Result<(), ErrorResponse> {
    let code = read(&order.filepath).map_err(error_response)?;
    if code.starts_with(FAIL_TO_LOAD) {
        eprintln!("{code}");
        return Err(error_response(code));
    }
    if let Some(seconds) = code.strip_prefix(DELAY_LOAD) {
        tokio::time::sleep(Duration::from_secs(seconds.parse().map_err(error_response)?)).await;
    }
    let loaded = Loaded { code, endpoint, entry_point: order.entry_point };
    runtime.functions.add(&order.filepath, loaded)
}

fn read(path: &Path) -> io::Result<String> {
    if !path.is_dir() {
        return read_file(path);
    }
    let (mut folders, mut lines) = (vec![path.to_owned()], Vec::new());
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder)? {
            let entry = entry?.path();
            if entry.is_dir() {
                folders.push(entry);
            } else {
                let name = entry.strip_prefix(path).map_err(io::Error::other)?;
                lines.push(format!("{}={}", name.display(), read_file(&entry)?));
            }
        }
    }
    lines.sort();
    Ok(lines.join("\n"))
}

fn read_file(path: &Path) -> io::Result<String> {
    let size = path.metadata()?.len();
    if size > 4 << 20 {
        return Ok(format!("{size} bytes"));
    }
    Ok(String::from_utf8_lossy(&fs::read(path)?).into_owned())
}
