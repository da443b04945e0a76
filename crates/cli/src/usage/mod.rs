//! `usage`: the usage records of one tenant, or of all.

mod report;

use anyhow::{Context, ensure};
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use rpc::{
    UsageRow,
    v1::{ListUsageRequest, usage_records_client::UsageRecordsClient},
};

use crate::{
    Outcome,
    cluster::Cluster,
    events::client::{TenantApi, segment},
    forward::{self, grpc_error},
    output::{Output, text},
};
pub use report::{Period, Report};

#[derive(clap::Args)]
pub struct UsageArgs {
    /// All tenants, including deleted ones. Needs rights in Fissile's own namespace.
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    /// The start: a time ago such as 6h or 30d, a date, or a time. It is rounded down to the hour, in UTC.
    #[arg(long, visible_alias = "from", default_value = "24h", value_parser = parse_time)]
    since: Timestamp,
    /// The end, in the same forms. An hour that starts then is left out.
    #[arg(long, visible_alias = "to", value_parser = parse_time)]
    until: Option<Timestamp>,
    /// The period that one row covers.
    #[arg(long, default_value = "hour", ignore_case = true)]
    by: Period,
}

pub fn parse_time(text: &str) -> anyhow::Result<Timestamp> {
    let text = text.trim();
    let days = || {
        Some(std::time::Duration::from_hours(
            24 * u64::from(text.strip_suffix('d')?.parse::<u16>().ok()?),
        ))
    };
    if let Some(ago) = days().or_else(|| model::duration::parse(text)) {
        return Ok(Timestamp::now().checked_sub(ago)?);
    }
    let in_utc = |_| TimeZone::UTC.to_timestamp(text.parse::<DateTime>()?);
    text.parse()
        .or_else(in_utc)
        .ok()
        .context("write a time ago such as 6h or 30d, 2027-01-31, or 2027-01-31T12:00:00Z")
}

pub async fn run(cluster: &Cluster, args: UsageArgs, output: Output) -> anyhow::Result<Outcome> {
    ensure!(
        args.until.is_none_or(|until| args.since < until),
        "--until must be later than --since"
    );
    ensure!(output != Output::Yaml, "this command prints only table, json or csv");
    let mut report = Report::new(args.by, args.since);
    match args.all_namespaces {
        true => read_all(cluster, &args, &mut report).await?,
        false => {
            let api = TenantApi::to_view(cluster).await?;
            read_own(&api, args.since, args.until, |row| report.add(row)).await?;
        }
    }
    report.print(output, args.all_namespaces)?;
    Ok(Outcome::Success)
}

/// The tenant's own records, oldest first.
pub async fn read_own(
    api: &TenantApi,
    since: Timestamp,
    until: Option<Timestamp>,
    mut each: impl FnMut(UsageRow),
) -> anyhow::Result<()> {
    let (to, mut token) =
        (until.map(|until| format!("&to={until}")).unwrap_or_default(), String::new());
    loop {
        let mut page =
            api.get(&format!("/usage?from={since}{to}&token={}", segment(&token))).await?;
        serde_json::from_value::<Vec<UsageRow>>(page["records"].take())?
            .into_iter()
            .for_each(&mut each);
        text(&page["nextToken"]).clone_into(&mut token);
        if token.is_empty() {
            return Ok(());
        }
    }
}

async fn read_all(cluster: &Cluster, args: &UsageArgs, report: &mut Report) -> anyhow::Result<()> {
    let pods =
        cluster.component_pods("eventing").await.context("cannot read the usage of all tenants")?;
    let mut client = UsageRecordsClient::new(forward::grpc(cluster, pods).await?);
    let (from, to) = (args.since.as_second(), args.until.map_or(0, Timestamp::as_second));
    let mut request = ListUsageRequest { from, to, ..Default::default() };
    loop {
        let page = client.list(request.clone()).await.map_err(grpc_error)?.into_inner();
        page.records.into_iter().for_each(|record| report.add(record.into()));
        if page.next_page_token.is_empty() {
            return Ok(());
        }
        request.page_token = page.next_page_token;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_a_date_a_time_or_a_time_ago() {
        for text in [" 2027-01-31", "2027-01-31T00:00", "2027-01-31t01:00:00+01:00"] {
            assert_eq!(parse_time(text).unwrap().to_string(), "2027-01-31T00:00:00Z");
        }
        let minutes_ago =
            |text| parse_time(text).unwrap().duration_until(Timestamp::now()).as_mins();
        assert_eq!(["2d", "1h30m"].map(minutes_ago), [2880, 90]);
        assert!(["yesterday", "31.01.2027", "-1d"].iter().all(|text| parse_time(text).is_err()));
    }
}
