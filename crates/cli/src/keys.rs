//! `key`: the API keys of a RoutePolicy. Only their hashes are stored.

use anyhow::{Context, anyhow, bail, ensure};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use fission_api::{ApiKey, DEFAULT_POLICY, HttpTrigger, RoutePolicySpec, Spec};
use kube::{Api, ResourceExt, api::DynamicObject};
use ring::rand::{SecureRandom, SystemRandom};
use serde_json::{Value, json};

use crate::{
    Outcome,
    cluster::{Cluster, is_name, list, status_of},
    output::{self, Format, Table, items, print_answer, text},
    resources,
};

/// Lets secret scanners and people recognize a key.
const PREFIX: &str = "fsl_";

#[derive(clap::Args)]
pub struct KeyArgs {
    #[command(subcommand)]
    command: Command,
    /// The RoutePolicy. `create` needs it unless the namespace has exactly one.
    #[arg(long, global = true)]
    policy: Option<String>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Add a key, and print it this once. A policy that does not exist is created.
    Create {
        /// The principal that the function sees.
        name: String,
    },
    /// List the keys' names.
    List,
    /// Remove a key. Routers refuse it within a second.
    Revoke { name: String },
}

pub async fn run(
    cluster: &Cluster,
    KeyArgs { command, policy }: KeyArgs,
    format: Format,
) -> anyhow::Result<Outcome> {
    let policy = policy.map(|name| name.trim().to_ascii_lowercase());
    ensure!(policy.as_deref().is_none_or(is_name), "--policy is not the name of a RoutePolicy");
    let api = resources::raw_api::<RoutePolicySpec>(cluster);
    let mut policies: Vec<DynamicObject> =
        list(&api, "").await.map_err(|error| match status_of(&error) {
            Some(404) => anyhow!(
                "this cluster has no CRD for RoutePolicies; the operator can apply the chart's"
            ),
            _ => error,
        })?;
    policies.retain(|it| policy.as_ref().is_none_or(|name| it.name_any() == *name));
    match command {
        Command::List => {
            ensure!(
                policy.is_none() || !policies.is_empty(),
                "there is no RoutePolicy {}",
                policy.unwrap_or_default()
            );
            print_keys(&policies, format)
        }
        Command::Create { name } => {
            let policy = policy.map_or_else(|| only(&policies, "this namespace has"), Ok)?;
            create(cluster, &policy, &name, format).await
        }
        Command::Revoke { name } => {
            policies.retain(|policy| keys_of(policy).iter().any(|key| key["name"] == name));
            if policies.is_empty() {
                eprintln!(
                    "There is no key {name} in {}.",
                    policy.map_or("any RoutePolicy".into(), |it| format!("RoutePolicy {it}"))
                );
                return Ok(Outcome::Fault);
            }
            let policy = only(&policies, &format!("the key {name} is in"))?;
            edit(cluster, &policy, |keys| {
                keys.retain(|key| key["name"] != name);
                Ok(())
            })
            .await?;
            print_answer(
                &json!({"policy": policy, "name": name}),
                &format!("Revoked the key {name} of RoutePolicy {policy}."),
                format,
            )
        }
    }
}

fn keys_of(policy: &DynamicObject) -> &[Value] {
    items(&policy.data["spec"]["apiKeys"])
}

fn only(policies: &[DynamicObject], subject: &str) -> anyhow::Result<String> {
    match Vec::from_iter(policies.iter().map(ResourceExt::name_any)).as_slice() {
        [name] => Ok(name.clone()),
        [] => bail!(
            "name a RoutePolicy to create with --policy; the one named {DEFAULT_POLICY} covers every trigger that names none"
        ),
        names => {
            bail!("{subject} the RoutePolicies {}; choose one with --policy", names.join(", "))
        }
    }
}

async fn create(
    cluster: &Cluster,
    policy: &str,
    name: &str,
    format: Format,
) -> anyhow::Result<Outcome> {
    ApiKey::validate_name("the key's name", name)?;
    let mut random = [0; 32];
    SystemRandom::new().fill(&mut random).ok().context("the system has no random numbers")?;
    let key = format!("{PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(random));
    let triggers =
        list(&Api::<HttpTrigger>::namespaced(cluster.client.clone(), cluster.namespace()), "")
            .await?;
    let before = edit(cluster, policy, |keys| {
        ensure!(
            keys.iter().all(|key| key["name"] != name),
            "RoutePolicy {policy} already has a key {name}; revoke it, or choose another name"
        );
        keys.push(json!({"name": name, "sha256": workload::sha256_hex(key.as_bytes())}));
        Ok(())
    })
    .await?;
    print_answer(&json!({"policy": policy, "name": name, "key": key}), &key, format)?;
    eprintln!("This key is shown only once. Callers send it in the header X-API-Key.");
    match triggers.iter().filter(|it| resources::uses_policy(it, policy)).count() {
        0 if policy != "mcp" => eprintln!(
            "No trigger uses RoutePolicy {policy} yet: kubectl annotate -n {} httptrigger NAME {}={policy}",
            cluster.namespace(),
            workload::keys::POLICY
        ),
        count @ 1.. if !before.authenticates() => {
            eprintln!("Triggers that now demand a key: {count}.")
        }
        _ => {}
    }
    Ok(Outcome::Success)
}

/// Changes a policy's keys, and nothing else of it. Returns its spec from before.
async fn edit(
    cluster: &Cluster,
    name: &str,
    change: impl Fn(&mut Vec<Value>) -> anyhow::Result<()>,
) -> anyhow::Result<RoutePolicySpec> {
    let with_keys = |policy: &mut DynamicObject| {
        let mut keys = keys_of(policy).to_vec();
        change(&mut keys)?;
        // The list stays even when it is empty, or revoking the last key would open the routes.
        policy.data["spec"]["apiKeys"] = keys.into();
        Ok(())
    };
    let (before, _) = resources::edit::<RoutePolicySpec>(cluster, name, with_keys).await?;
    Ok(before
        .and_then(|it| RoutePolicySpec::parse(it.data["spec"].clone()).ok())
        .unwrap_or_default())
}

fn print_keys(policies: &[DynamicObject], format: Format) -> anyhow::Result<Outcome> {
    let rows = policies.iter().flat_map(|policy| {
        keys_of(policy).iter().map(|key| {
            [policy.name_any(), text(&key["name"]).to_owned(), text(&key["sha256"]).to_owned()]
        })
    });
    let rows: Vec<_> = rows.collect();
    let to_json = |[policy, name, sha256]: &[String; 3]| json!({"policy": policy, "name": name, "sha256": sha256});
    match format {
        Format::Json => {
            output::print_json(&json!({"items": Vec::from_iter(rows.iter().map(to_json))}))?
        }
        Format::Table if rows.is_empty() => eprintln!("No keys found."),
        Format::Table => Table::default().print(Some(["POLICY", "NAME", "SHA256"]), rows)?,
    }
    Ok(Outcome::Success)
}
