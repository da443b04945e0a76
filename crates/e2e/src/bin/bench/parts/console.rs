//! The console's list of tenants, beside `kubectl fissile tenants`. It is a step of the part `tenants`.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use e2e::{
    Call,
    command::{Running, run},
    eventually,
};

use crate::{Bench, report::Target};

const ROUNDS: usize = 3;
const SEARCHES_PER_ROUND: usize = 10;

pub async fn measure(bench: &Bench, present: usize) -> Result<()> {
    let (mut first, mut searches, mut listings) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let began = Instant::now();
        ensure!(run("kubectl fissile tenants").await?.lines().count() > present);
        listings.push(began.elapsed().as_secs_f64() * 1e3);

        let began = Instant::now();
        let mut console = Running::start("kubectl fissile console --no-open")?;
        let url: http::Uri = console.next_line().await?.parse()?;
        let address = url.authority().context("no address")?.as_str().parse()?;
        let finds = async |number: usize| {
            let target = format!("{}tenants?q=t{number}", url.path());
            let page = Call::get(address, &target).send().await?.text();
            ensure!(page.contains(&format!("\"tenant-t{number}\"")), "t{number} is not listed");
            Ok(())
        };
        eventually("the list", async || finds(present - 1).await).await?;
        first.push(began.elapsed().as_secs_f64() * 1e3);
        for number in (0..present).step_by(present.div_ceil(SEARCHES_PER_ROUND)) {
            let began = Instant::now();
            finds(number).await?;
            searches.push(began.elapsed().as_secs_f64() * 1e3);
        }
    }
    let measure =
        |what| format!("console, {present} tenants: {what}, to the command `tenants` (ms)");
    bench.report.add(&measure("first list"), &first, &listings, Target::AtMost(2.0))?;
    bench.report.add(&measure("search"), &searches, &listings, Target::AtMost(0.1))
}
