//! `limits`: what the operator allows one tenant and what it uses, read with that tenant's own rights.

use serde_json::Value;

use crate::{
    Outcome,
    cluster::Cluster,
    events::client::TenantApi,
    output::{self, Format, Table, items, text},
};

pub async fn run(cluster: &Cluster, format: Format) -> anyhow::Result<Outcome> {
    let answer = TenantApi::to_view(cluster).await?.get("/limits").await?;
    match format {
        Format::Json => output::print_json(&answer)?,
        Format::Table => {
            Table::default().print(Some(["SETTING", "VALUE", "USED"]), rows(&answer))?
        }
    }
    Ok(Outcome::Success)
}

fn rows(answer: &Value) -> Vec<[String; 3]> {
    let number = |value: &Value, unit: &str| match value.as_f64() {
        Some(number) => format!("{number}{unit}"),
        None => "off".to_owned(),
    };
    let limits = answer["limits"].as_object().into_iter().flatten();
    let hosts = Vec::from_iter(items(&answer["hosts"]).iter().map(text));
    let others = [
        ["sleepAfter".to_owned(), number(&answer["sleepAfterSeconds"], "s")],
        ["suspended".to_owned(), answer["suspended"].to_string()],
        ["hosts".to_owned(), hosts.join(",")],
    ];
    let used = |name: &str| {
        let is_reached = items(&answer["reached"]).iter().any(|it| it == name);
        (output::cell(&answer["used"][name]) + if is_reached { " (reached)" } else { "" })
            .trim()
            .to_owned()
    };
    let limits = limits.map(|(name, value)| [name.clone(), number(value, ""), used(name)]);
    limits.chain(others.map(|[name, value]| [name, value, String::new()])).collect()
}
