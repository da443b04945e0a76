//! `why --url`: asks a router what it would do with a call.

use anyhow::Context;
use http::Uri;
use rpc::v1::{ExplainRequest, Explanation, Match, routes_client::RoutesClient};
use serde_json::{Value, json};

use crate::{
    Outcome,
    cluster::{Cluster, status_of},
    events::client::{TenantApi, segment},
    forward::{self, grpc_error},
    output::{self, Format, Table, printable},
};

/// Takes a whole URL, one with no scheme, or a path alone.
fn request(url: &str, method: &str) -> anyhow::Result<ExplainRequest> {
    let is_complete = url.starts_with('/') || url.split('?').next().unwrap_or(url).contains("://");
    let whole = if is_complete { url.to_owned() } else { format!("http://{url}") };
    let uri: Uri = whole.parse().with_context(|| format!("{url:?} is not a URL"))?;
    let (host, path) = (uri.host().unwrap_or_default().to_owned(), uri.path().to_owned());
    Ok(ExplainRequest { host, path, method: method.to_ascii_uppercase() })
}

/// Whose triggers an explanation covers.
#[derive(Clone, Copy, PartialEq)]
enum View {
    Operator,
    /// Only the namespace's own. `is_taken` if another tenant's trigger shadows all that match.
    Tenant {
        is_taken: bool,
    },
}

async fn ask_as_operator(
    cluster: &Cluster,
    request: &ExplainRequest,
) -> anyhow::Result<Explanation> {
    let mut client =
        RoutesClient::new(forward::grpc(cluster, cluster.component_pods("router").await?).await?);
    Ok(client.explain(request.clone()).await.map_err(grpc_error)?.into_inner())
}

async fn ask_as_tenant(
    cluster: &Cluster,
    ExplainRequest { host, method, path }: &ExplainRequest,
) -> anyhow::Result<(Explanation, View)> {
    let [host, method, path] = [host, method, path].map(|it| segment(it));
    let target = format!("/explain?host={host}&method={method}&path={path}");
    let answer = TenantApi::to_view(cluster).await?.get(&target).await?;
    let view = View::Tenant { is_taken: answer["takenByAnotherTenant"] == true };
    Ok((serde_json::from_value(answer)?, view))
}

pub async fn run(
    cluster: &Cluster,
    url: &str,
    method: &str,
    format: Format,
) -> anyhow::Result<Outcome> {
    let request = request(url.trim(), method)?;
    let (found, view) = match ask_as_operator(cluster, &request).await {
        Ok(found) => (found, View::Operator),
        Err(first) => ask_as_tenant(cluster, &request)
            .await
            .map_err(|second| if status_of(&first) == Some(403) { second } else { first })?,
    };
    let is_taken = view == View::Tenant { is_taken: true };
    let winner = found.matches.first().filter(|_| !is_taken);
    if format == Format::Json {
        let all = |matches: &[Match]| matches.iter().map(to_json).collect::<Vec<_>>();
        output::print_json(&json!({
            "match": winner.map(to_json),
            "shadowed": all(found.matches.get(usize::from(!is_taken)..).unwrap_or_default()),
            "otherMethods": all(&found.other_methods),
            "hostOwner": found.host_owner,
            "truncated": found.truncated,
            "allTenants": view == View::Operator,
        }))?;
    } else {
        print_table(&found, is_taken)?;
        let own = (view != View::Operator)
            .then(|| conclusion_for_tenant(cluster.namespace(), &request, &found, is_taken));
        output::print(&printable(&own.flatten().unwrap_or_else(|| conclusion(&request, &found))))?;
    }
    Ok(if winner.is_none() { Outcome::Fault } else { Outcome::Success })
}

fn to_json(
    Match { namespace, trigger, host, path, methods, functions, policy, is_protected }: &Match,
) -> Value {
    json!({
        "namespace": namespace, "trigger": trigger, "host": host, "path": path,
        "methods": methods, "functions": functions, "policy": policy, "protected": is_protected,
    })
}

fn print_table(found: &Explanation, is_taken: bool) -> std::io::Result<()> {
    if found.matches.is_empty() && found.other_methods.is_empty() {
        return Ok(());
    }
    let verdicts =
        (!is_taken).then_some("matches").into_iter().chain(std::iter::repeat("shadowed"));
    let others = found.other_methods.iter().map(|one| ("other method", one));
    let rows = verdicts.zip(&found.matches).chain(others).map(|(verdict, one)| {
        let host = if one.host.is_empty() { "*" } else { &one.host };
        let (methods, functions) = (one.methods.join(","), one.functions.join(","));
        [verdict, &one.namespace, &one.trigger, host, &one.path, &methods, &functions, &one.policy]
            .map(str::to_owned)
    });
    let heading =
        ["VERDICT", "NAMESPACE", "TRIGGER", "HOST", "PATH", "METHODS", "FUNCTIONS", "POLICY"];
    Table::default().print(Some(heading), rows)?;
    output::print(if found.truncated { "... and more\n" } else { "" })
}

/// `None` if a trigger of the tenant's serves the call. Otherwise another tenant's might, so this
/// cannot say which status the call gets.
fn conclusion_for_tenant(
    tenant: &str,
    ExplainRequest { host, method, .. }: &ExplainRequest,
    found: &Explanation,
    is_taken: bool,
) -> Option<String> {
    Some(match found.matches.first() {
        Some(_) if !is_taken => return None,
        Some(own) if own.is_protected => {
            "A trigger in another namespace takes the calls that carry none of your policy's credentials.".to_owned()
        }
        Some(_) => "A trigger in another namespace takes this call. Change your trigger's host or path.".to_owned(),
        None if !found.other_methods.is_empty() => {
            format!("No trigger of {tenant} there takes {method}.")
        }
        None if found.host_owner.is_empty() => {
            format!("The host {host:?} is not one of {tenant}, and is not shared.")
        }
        None => format!(
            "No trigger of {tenant} matches. To find one that is invalid, or lacks its Function: kubectl fissile why -n {tenant}"
        ),
    })
}

fn conclusion(ExplainRequest { host, method, .. }: &ExplainRequest, found: &Explanation) -> String {
    let is_rival = |it: &Match| {
        it.is_protected
            && found.matches.first().is_some_and(|first| first.namespace != it.namespace)
    };
    match (found.matches.first(), &*found.host_owner) {
        _ if found.matches.iter().any(is_rival) => {
            "Tenants compete for this URL. A protected trigger gets the calls \
            that carry its credentials, and the others too if it was there first."
                .to_owned()
        }
        (Some(Match { namespace, functions, .. }), _) => {
            let function = functions.first().map_or("FUNCTION", String::as_str);
            format!("To follow it further: kubectl fissile why -n {namespace} {function}")
        }
        _ if !found.other_methods.is_empty() => format!("405: no trigger there takes {method}."),
        (None, "") => format!("404: the host {host:?} belongs to no tenant, and is not shared."),
        (None, "*") => "404: no tenant's trigger matches. One that is invalid, or lacks its \
                        Function, does not count."
            .to_owned(),
        (None, owner) => {
            format!("404: the host belongs to {owner}, and no trigger of that tenant matches.")
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_url_may_lack_its_scheme_or_its_host() {
        for (url, host, path) in [
            ("https://a.test:8443/x%20y?q=1", "a.test", "/x%20y"),
            ("a.test/x?next=http://b", "a.test", "/x"),
            ("a.test", "a.test", "/"),
            ("/x", "", "/x"),
        ] {
            let request = super::request(url, "post").unwrap();
            assert_eq!((&*request.host, &*request.path, &*request.method), (host, path, "POST"));
        }
        assert!(super::request("http://a b/", "GET").is_err());
    }
}
