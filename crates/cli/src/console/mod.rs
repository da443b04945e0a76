//! `console`: web pages on loopback, read and changed with the user's own kubeconfig.
//!
//! ```text
//! browser --> server --> guard --> routes --> pages, actions --> tenant (caches, history)
//!                                                            --> tenant_list (operators)
//! ```
//!
//! Pages are whole HTML. A small script fetches the open page again and again, and copies changes in.

mod actions;
mod cache;
mod guard;
mod history;
mod pages;
mod routes;
mod server;
mod tenant;
mod tenant_list;

use std::{cell::RefCell, net::Ipv4Addr, rc::Rc};

use anyhow::Context;
use futures::future::join_all;
use ns_lifecycle::NamespaceName;
use tokio::{
    net::TcpListener,
    time::{MissedTickBehavior, interval},
};

use self::{guard::Guard, history::SAMPLE_INTERVAL, tenant::Tenant, tenant_list::TenantList};
use crate::{Outcome, cluster::Cluster, output};

/// An operator may look at thousands in turn. Each open one holds a dozen watches.
const MAX_OPEN_TENANTS: usize = 4;

#[derive(clap::Args)]
pub struct ConsoleArgs {
    /// The port on 127.0.0.1. By default, any free one.
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,
    /// Only print the URL, and start no browser.
    #[arg(long)]
    no_open: bool,
}

struct Console {
    cluster: Cluster,
    guard: Guard,
    /// The one that was last looked at comes last.
    tenants: RefCell<Vec<Rc<Tenant>>>,
    tenant_list: TenantList,
}

impl Console {
    fn tenant(&self, namespace: NamespaceName) -> Rc<Tenant> {
        let mut tenants = self.tenants.borrow_mut();
        let tenant = match tenants.iter().position(|it| it.name() == &*namespace) {
            Some(index) => tenants.remove(index),
            None => Rc::new(Tenant::new(self.cluster.in_namespace(namespace))),
        };
        if tenants.len() == MAX_OPEN_TENANTS {
            tenants.remove(0);
        }
        tenant.note_visit();
        tenants.push(tenant.clone());
        tenant
    }

    async fn sample_forever(&self) {
        let mut ticks = interval(SAMPLE_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            self.tenants.borrow_mut().retain(|tenant| !tenant.is_idle());
            let open = self.tenants.borrow().clone();
            join_all(open.iter().map(|tenant| tenant.sample())).await;
        }
    }
}

pub async fn run(cluster: Cluster, args: ConsoleArgs) -> anyhow::Result<Outcome> {
    let listener =
        TcpListener::bind((Ipv4Addr::LOCALHOST, args.port)).await.with_context(|| {
            format!("cannot listen on port {}; leave out --port to take a free one", args.port)
        })?;
    let (tenants, tenant_list) = Default::default();
    let console = Console { cluster, guard: Guard::new()?, tenants, tenant_list };
    let url = format!("http://{}{}", listener.local_addr()?, console.guard.base());
    output::print(&url)?;
    eprintln!("Whoever has this URL acts with your rights. Press Ctrl-C to stop the console.");
    if !args.no_open
        && let Err(error) = open::that_detached(&url)
    {
        eprintln!("warning: no browser started ({error}), so open the URL yourself");
    }
    tokio::join!(
        server::serve(listener, &console),
        console.sample_forever(),
        console.tenant_list.follow(&console.cluster)
    );
    Ok(Outcome::Success)
}
