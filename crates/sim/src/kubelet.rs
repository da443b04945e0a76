//! Nodes, and the processes that really run on them. A pod's status follows its process with a delay.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use model::{Fault, FunctionKey, PodId, reasons};

use crate::{
    objects::Behaviour,
    world::{World, millis, seconds},
};

pub struct Node {
    pub name: Arc<str>,
    /// Since when it has been unreachable.
    pub lost_at: Option<Duration>,
    /// Kubernetes has noticed that, and schedules nothing to it.
    pub is_marked_lost: bool,
}

impl Node {
    pub fn new(number: usize) -> Self {
        Self { name: format!("node-{number}").into(), lost_at: None, is_marked_lost: false }
    }
}

#[derive(Default)]
pub struct Process {
    pub node: usize,
    pub is_running: bool,
    /// It takes connections, and answers nothing.
    pub is_hung: bool,
    /// Its node has been lost at some time.
    pub was_unreachable: bool,
    /// The functions that its fetcher has been asked for. That outlasts a restart of the runtime.
    pub fetched: BTreeSet<FunctionKey>,
    pub loaded: BTreeMap<FunctionKey, (Arc<str>, Behaviour)>,
    pub calls: BTreeSet<u64>,
    pub calls_ever: u32,
}

impl World {
    /// The pods that have loaded the function and have had no call.
    pub fn unused_pods(&self, key: &FunctionKey) -> usize {
        self.processes.values().filter(|it| it.fetched.contains(key) && it.calls_ever == 0).count()
    }

    /// The pods that run the function and are not ending, whatever their labels say.
    pub fn loaded_pods(&self, key: &FunctionKey) -> usize {
        let loaded = self.processes.iter().filter(|(_, it)| it.loaded.contains_key(key));
        loaded.filter(|(pod, _)| self.api.pods.get(*pod).is_some_and(|it| !it.terminating)).count()
    }

    pub(crate) fn is_reachable(&self, pod: &str) -> bool {
        self.processes.get(pod).is_none_or(|process| self.nodes[process.node].lost_at.is_none())
    }

    pub(crate) fn is_running(&self, pod: &str) -> bool {
        self.processes.get(pod).is_some_and(|process| process.is_running)
    }

    pub(crate) fn schedule_pod(&mut self, pod: PodId, avoid_nodes: Vec<Arc<str>>) {
        let delay = self.delay(5..30);
        self.after(delay, move |world| {
            let mut nodes: Vec<_> = (0..world.nodes.len()).collect();
            world.rng.shuffle(&mut nodes);
            let rank = |node: &Node| (node.is_marked_lost, avoid_nodes.contains(&node.name));
            let node = nodes.into_iter().min_by_key(|node| rank(&world.nodes[*node])).unwrap_or(0);
            if world.api.pods.get(&pod).is_none_or(|pod| pod.terminating) {
                return;
            }
            let (name, was_unreachable) =
                (world.nodes[node].name.clone(), world.nodes[node].lost_at.is_some());
            world
                .processes
                .insert(pod.clone(), Process { node, was_unreachable, ..Process::default() });
            world.edit_pod(&pod, |pod| pod.node = name);
            let delay = world.delay(20..100);
            world.on_kubelet(pod, delay, |world, pod| {
                world.edit_pod(&pod, |pod| pod.acknowledged = true);
                world.start_container(pod, 0);
            });
        });
    }

    fn start_container(&mut self, pod: PodId, restarts: i32) {
        let delay = self.delay(200..600);
        self.on_kubelet(pod, delay, move |world, pod| {
            if world.api.pods.get(&pod).is_none_or(|pod| pod.terminating) {
                return;
            }
            world.processes.entry(pod.clone()).and_modify(|process| process.is_running = true);
            let new = SocketAddr::new(Ipv4Addr::from_bits(world.next_id() as u32).into(), 8888);
            world.edit_pod(&pod, |pod| {
                (pod.started, pod.healthy, pod.restarts) = (true, true, restarts);
                pod.address.get_or_insert(new);
            });
        });
    }

    /// The function's process exits, and the kubelet restarts it without its code.
    pub(crate) fn exit(&mut self, pod: &PodId) {
        if !self.kill(pod) {
            return;
        }
        let delay = self.delay(20..200);
        self.on_kubelet(pod.clone(), delay, |world, pod| {
            let restarts = world.api.pods.get(&pod).map_or(0, |pod| pod.restarts) + 1;
            let loss =
                Fault::new(reasons::EXITED, format_args!("pod {pod} exited {restarts} times"));
            world.edit_pod(&pod, |pod| {
                (pod.started, pod.healthy, pod.loss) = (false, false, Some(loss))
            });
            world.start_container(pod, restarts);
        });
    }

    /// The pod ends, and stays in the API server for a while.
    pub(crate) fn evict(&mut self, pod: &PodId) {
        self.kill(pod);
        self.on_kubelet(pod.clone(), millis(50), |world, pod| {
            world.kill(&pod);
            world.edit_pod(&pod, |pod| {
                (pod.needs_deleting, pod.terminating) = (!pod.terminating, true);
                pod.loss = Some(Fault::new(reasons::EVICTED, "the node was low on disk"));
                pod.problem = Some(Fault::new(reasons::POD_FAILED, "it was evicted"));
            });
            world.after(seconds(2), move |world| world.delete_pod(&pod, Duration::ZERO));
        });
    }

    /// Ends the process once its calls have ended, or at the deadline.
    pub(crate) fn terminate(&mut self, pod: PodId, deadline: Duration) {
        // Longer than the status of an exit takes, since a kubelet reports that first.
        self.on_kubelet(pod, millis(250), move |world, pod| {
            let is_busy = world.processes.get(&pod).is_some_and(|it| !it.calls.is_empty());
            if is_busy && world.now < deadline {
                return world.terminate(pod, deadline);
            }
            world.check_no_call_is_cut(&pod);
            world.kill(&pod);
            world.processes.remove(&pod);
            world.remove_pod(&pod);
        });
    }

    /// Returns whether the process ran.
    fn kill(&mut self, pod: &PodId) -> bool {
        let Some(process) = self.processes.get_mut(pod).filter(|it| it.is_running) else {
            return false;
        };
        (process.is_running, process.is_hung) = (false, false);
        process.loaded.clear();
        std::mem::take(&mut process.calls).into_iter().for_each(|call| self.connection_broke(call));
        true
    }

    /// A kubelet does nothing while its node is lost.
    fn on_kubelet(
        &mut self,
        pod: PodId,
        delay: Duration,
        job: impl FnOnce(&mut Self, PodId) + 'static,
    ) {
        self.after(delay, move |world| world.when_reachable(pod, Box::new(job)));
    }

    pub(crate) fn when_reachable(&mut self, pod: PodId, job: PodJob) {
        match self.is_reachable(&pod) {
            true => job(self, pod),
            false => self.after(seconds(1), move |world| world.when_reachable(pod, job)),
        }
    }
}

pub type PodJob = Box<dyn FnOnce(&mut World, PodId)>;
