//! The flags of `deploy`.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, ensure};
use clap::ArgAction;
use jiff::Timestamp;
use time_trigger::Cron;

const METHODS: [&str; 9] =
    ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT", "TRACE"];

#[derive(clap::Args)]
pub struct DeployArgs {
    /// The Function. Its Package and its triggers get the same name.
    #[arg(value_parser = name)]
    pub name: String,
    /// A file, or a folder, which is zipped without what .gitignore lists.
    #[arg(long, value_name = "PATH")]
    pub code: Option<PathBuf>,
    /// The Environment.
    #[arg(long, value_parser = name)]
    pub env: Option<String>,
    /// Create that Environment with this runtime image, or change its image.
    #[arg(long, requires = "env")]
    pub image: Option<String>,
    /// What the runtime calls, such as `main.handler`.
    #[arg(long)]
    pub entrypoint: Option<String>,
    /// Whether the code is a source to build. By default a folder is, if the Environment has a builder.
    #[arg(long, action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true", requires = "code")]
    pub build: Option<bool>,
    /// Set an environment variable.
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    pub var: Vec<(String, String)>,
    /// Set an environment variable to an entry of a Secret.
    #[arg(long, value_name = "NAME=SECRET/KEY", value_parser = secret_variable)]
    pub secret_var: Vec<(String, (String, String))>,
    /// Remove an environment variable.
    #[arg(long, value_name = "NAME")]
    pub unset_var: Vec<String>,
    /// Add a Secret's entries as files under /secrets.
    #[arg(long, value_parser = name)]
    pub secret: Vec<String>,
    /// Add a ConfigMap's entries as files under /configs.
    #[arg(long, value_parser = name)]
    pub configmap: Vec<String>,
    /// The executor type.
    #[arg(long, value_parser = ["poolmgr", "newdeploy"], ignore_case = true)]
    pub executor: Option<String>,
    /// The path to serve, such as `/orders/{id}`. One that ends in `/*` also serves all below it.
    #[arg(long, value_name = "PATH", value_parser = route)]
    pub route: Option<String>,
    /// The route's methods, with commas between. A new route has GET and POST by default.
    #[arg(long, value_delimiter = ',', value_parser = method)]
    pub method: Vec<String>,
    /// The only host on which the route answers.
    #[arg(long, value_parser = host)]
    pub host: Option<String>,
    /// The RoutePolicy that guards the route.
    #[arg(long, value_parser = name)]
    pub policy: Option<String>,
    /// Also call the function on this schedule, such as `0 6 * * *` or `@every 5m`.
    #[arg(long, value_name = "CRON", value_parser = schedule)]
    pub schedule: Option<String>,
    /// Deploy again each time that the code is saved.
    #[arg(short, long, requires = "code", conflicts_with = "dry_run")]
    pub watch: bool,
    /// Write nothing. With `-o yaml`, print the resources as they would be.
    #[arg(long)]
    pub dry_run: bool,
    /// How long to wait for the build, and again for the code to serve.
    #[arg(long, default_value = "30m", value_parser = duration)]
    pub timeout: Duration,
}

impl DeployArgs {
    pub fn edits_route(&self) -> bool {
        self.route.is_some()
            || self.host.is_some()
            || self.policy.is_some()
            || !self.method.is_empty()
    }
}

fn name(text: &str) -> anyhow::Result<String> {
    let is_valid = crate::cluster::is_name(text) && text.len() <= 63 && text == text.to_lowercase();
    ensure!(is_valid, "a name is up to 63 lower-case letters, digits and '-'");
    Ok(text.to_owned())
}

fn pair(text: &str) -> anyhow::Result<(String, String)> {
    let (name, value) = text.split_once('=').context("write NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

fn secret_variable(text: &str) -> anyhow::Result<(String, (String, String))> {
    let parts =
        text.split_once('=').and_then(|(variable, entry)| Some((variable, entry.split_once('/')?)));
    let (variable, (secret, key)) = parts.context("write NAME=SECRET/KEY")?;
    Ok((variable.to_owned(), (name(secret)?, key.to_owned())))
}

fn route(text: &str) -> anyhow::Result<String> {
    ensure!(
        text.starts_with('/') && !matches!(text, "/" | "/*"),
        "a path starts with '/', and is more than that"
    );
    ensure!(!text.contains("/:"), "write a variable as {{id}}, not as :id");
    Ok(text.to_owned())
}

fn host(text: &str) -> anyhow::Result<String> {
    ensure!(
        text.is_empty() || crate::cluster::is_name(text),
        "write a host name such as shop.example.com"
    );
    Ok(text.to_ascii_lowercase())
}

fn method(text: &str) -> anyhow::Result<String> {
    let method = text.trim().to_ascii_uppercase();
    ensure!(METHODS.contains(&&*method), "the methods are {}", METHODS.join(", "));
    Ok(method)
}

fn schedule(text: &str) -> Result<String, String> {
    Cron::parse(text, Timestamp::now()).map(|_| text.to_owned())
}

fn duration(text: &str) -> anyhow::Result<Duration> {
    model::duration::parse(text).context("write a duration such as 90s or 5m")
}
