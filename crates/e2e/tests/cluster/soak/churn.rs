//! One namespace that is labelled, unlabelled, deleted and created again.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use e2e::{Echo, Function, Namespace, within};
use fastrand::Rng;

use super::Clock;

/// A check may meet several faults in a row.
const TIMEOUT: Duration = Duration::from_secs(180);

#[derive(Clone, Copy, Debug)]
enum Change {
    Label,
    Unlabel,
    Recreate,
}

/// Gives the number of changes.
pub async fn run(tenant: &Namespace<'_>, clock: &Clock, mut random: Rng) -> Result<usize> {
    // Every life's code starts with this one's, so an answer from any other tenant shows.
    let traffic = tenant.function("f").traffic(2).await?;
    let mut function = furnish(tenant, 0).await?;
    let (mut labelled, mut changes) = (false, 0);
    while clock.is_running() {
        let change = match (random.u8(..5), labelled) {
            (0, _) => Change::Recreate,
            (_, true) => Change::Unlabel,
            (_, false) => Change::Label,
        };
        clock.log(format_args!("{change:?} {}", tenant.name));
        changes += 1;
        labelled = matches!(change, Change::Label);
        match change {
            Change::Label => tenant.label().await?,
            Change::Unlabel => tenant.unlabel().await?,
            Change::Recreate => {
                tenant.start_deleting().await?;
                within(TIMEOUT, "the deletion", async || tenant.deleted().await).await?;
                tenant.create().await?;
                function = furnish(tenant, changes).await?;
            }
        }
        // Otherwise the next change races this one.
        if random.u8(..3) > 0 {
            let outcome = converge(tenant, &function, labelled).await;
            outcome.with_context(|| format!("after {change:?} {}", tenant.name))?;
            // The pause keeps pod starts few.
            tokio::time::sleep(Duration::from_millis(random.u64(500..3000))).await;
        }
    }
    converge(tenant, &function, labelled).await?;
    traffic.stop().await?;
    Ok(changes)
}

async fn furnish<'a>(tenant: &'a Namespace<'_>, life: usize) -> Result<Function<'a>> {
    within(TIMEOUT, "the resources to be accepted", async || {
        tenant.pool(0).await?;
        let function = tenant.function("f");
        let code = format!("{} in life {life}", function.code);
        function.code(code).verified().apply().await
    })
    .await
}

async fn converge(tenant: &Namespace<'_>, function: &Function<'_>, labelled: bool) -> Result<()> {
    if !labelled {
        return within(TIMEOUT, "offboarding", async || {
            function.unrouted().await?;
            tenant.offboarded().await
        })
        .await;
    }
    let Echo { code, .. } = within(TIMEOUT, "an answer", async || {
        tenant.ready().await?;
        function.call().echo().await
    })
    .await?;
    ensure!(code == function.code, "{code:?} answered in place of {:?}", function.code);
    Ok(())
}
