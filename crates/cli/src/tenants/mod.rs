//! `tenants`: every replica's status for every tenant.

mod row;
mod stored;

use anyhow::bail;
use rpc::v1::{
    GetTenantRequest, ListTenantsRequest, Tenant, WatchTenantsRequest, status_client::StatusClient,
    tenant_event::Event,
};
use serde_json::json;

use crate::{
    Outcome,
    cluster::{Cluster, status_of},
    forward::{self, GrpcChannel, grpc_error},
    output::{self, Format, Table},
};
pub use row::{COMPONENTS, Row, phase_name};
pub use stored::StoredBytes;

const MAX_MESSAGE_BYTES: usize = 64 << 20;

pub async fn connect(cluster: &Cluster) -> anyhow::Result<StatusClient<GrpcChannel>> {
    // Any replica can report for all, so fall back to other components: status matters most when
    // one is down.
    let mut pods = cluster.component_pods("executor").await;
    for other in ["router", "buildermgr"] {
        if pods.is_err() {
            pods = cluster.component_pods(other).await.or(pods);
        }
    }
    let pods = pods.map_err(|error| match status_of(&error) {
        Some(403) => error.context("`tenants` is for operators; a tenant has `limits` and `why`"),
        _ => error,
    });
    let client = StatusClient::new(forward::grpc(cluster, pods?).await?);
    Ok(client.max_decoding_message_size(MAX_MESSAGE_BYTES))
}

pub async fn run(cluster: &Cluster, watch: bool, format: Format) -> anyhow::Result<Outcome> {
    let client = connect(cluster).await?;
    let stored = StoredBytes::read(cluster).await;
    if watch {
        return follow(client, cluster.named_namespace(), &stored, format).await;
    }
    let tenants = fetch(client, cluster.named_namespace()).await?;
    let rows: Vec<_> = tenants.into_iter().map(|tenant| Row::of(tenant, &stored)).collect();
    match format {
        Format::Json => output::print_json(&json!({ "items": rows }))?,
        Format::Table if rows.is_empty() => eprintln!("No tenants found."),
        Format::Table => Table::default().print(Some(Row::HEADING), rows.iter().map(Row::cells))?,
    }
    Ok(Outcome::Success)
}

pub async fn fetch(
    mut client: StatusClient<GrpcChannel>,
    only: Option<&str>,
) -> anyhow::Result<Vec<Tenant>> {
    if let Some(namespace) = only {
        let request = GetTenantRequest { namespace: namespace.to_owned(), all_components: true };
        return Ok(vec![client.get_tenant(request).await.map_err(grpc_error)?.into_inner()]);
    }
    let mut request = ListTenantsRequest { all_components: true, ..Default::default() };
    let mut tenants = Vec::new();
    loop {
        let page = client.list_tenants(request.clone()).await.map_err(grpc_error)?.into_inner();
        tenants.extend(page.tenants);
        if page.next_page_token.is_empty() {
            return Ok(tenants);
        }
        request.page_token = page.next_page_token;
    }
}

async fn follow(
    mut client: StatusClient<GrpcChannel>,
    only: Option<&str>,
    stored: &StoredBytes,
    format: Format,
) -> anyhow::Result<Outcome> {
    let request = WatchTenantsRequest { all_components: true, brief: false };
    let mut events = client.watch_tenants(request).await.map_err(grpc_error)?.into_inner();
    let (mut table, mut heading) = (Table::with_widths(&Row::WIDTHS), Some(Row::HEADING));
    let (mut shown, mut due, mut synced) = (std::collections::HashMap::new(), Vec::new(), false);
    while let Some(message) = events.message().await.map_err(grpc_error)? {
        let row = match message.event {
            Some(Event::Changed(tenant)) => Some(Row::of(tenant, stored)),
            Some(Event::Forgotten(name)) => {
                shown.remove(&name);
                None
            }
            Some(Event::Synced(_)) | None => {
                synced = true;
                None
            }
        };
        // Skip events that change no column.
        if let Some(row) = row.filter(|row| only.is_none_or(|name| name == row.namespace))
            && shown.insert(row.namespace.clone(), row.cells()) != Some(row.cells())
        {
            due.push(row);
        }
        match format {
            _ if !synced => continue,
            Format::Json => due.iter().try_for_each(output::print_json)?,
            Format::Table => table.print(heading.take(), due.iter().map(Row::cells))?,
        }
        due.clear();
    }
    bail!("the watch has ended, since its pod has stopped")
}
