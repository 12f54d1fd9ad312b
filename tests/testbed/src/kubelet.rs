//! Plays the kubelet for Fluss's two StatefulSets: each pod is one of the cluster's processes.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, Patch},
};
use parking_lot::Mutex;
use serde_json::json;

use crate::{Fault, Node, TestEnv, until, wait::RUNTIME};

/// The tablet servers' StatefulSet, named as in Fluss's chart.
pub const TABLET_SERVERS: &str = "tablet-server";
/// The coordinator's.
pub const COORDINATOR: &str = "coordinator-server";

/// A pod is ready once its port is open, as with the probes of Fluss's chart. One with the image
/// `broken` never starts.
pub struct Kubelet<'a> {
    bed: &'a TestEnv,
    pods: Api<Pod>,
    coordinators: usize,
    has_volumes: bool,
    /// The faults that begin when a server next starts.
    on_start: Mutex<BTreeMap<Node, Trap<'a>>>,
    stopped: Mutex<Vec<Node>>,
    is_over: AtomicBool,
}

type Trap<'a> = Box<dyn FnOnce() -> Fault + Send + 'a>;

/// Ends the kubelet's thread even if the test panics.
struct Ending<'a>(&'a AtomicBool);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl<'a> Kubelet<'a> {
    /// Runs `test` with the real StatefulSet controller, and a ready pod for each running server.
    pub fn run<T>(bed: &'a TestEnv, strategy: &str, test: impl FnOnce(&Kubelet<'a>) -> T) -> T {
        Self::run_with(bed, strategy, false, test)
    }

    /// Does what [`Self::run`] does, and gives each pod a volume claim of its own.
    pub fn run_with_volumes<T>(
        bed: &'a TestEnv,
        strategy: &str,
        test: impl FnOnce(&Kubelet<'a>) -> T,
    ) -> T {
        Self::run_with(bed, strategy, true, test)
    }

    fn run_with<T>(
        bed: &'a TestEnv,
        strategy: &str,
        has_volumes: bool,
        test: impl FnOnce(&Kubelet<'a>) -> T,
    ) -> T {
        let kubernetes = bed.kubernetes();
        let kubelet = Self {
            bed,
            has_volumes,
            pods: Api::namespaced(kubernetes.client(), "default"),
            coordinators: if bed.fluss().has_standby() { 2 } else { 1 },
            on_start: Mutex::default(),
            stopped: Mutex::default(),
            is_over: AtomicBool::new(false),
        };
        let controllers = kubernetes.run_controllers();
        kubelet.apply(TABLET_SERVERS, 3, strategy);
        match kubelet.coordinators {
            1 => kubelet.apply(COORDINATOR, 1, "RollingUpdate"),
            several => kubelet.apply(COORDINATOR, several, strategy),
        }
        let result = thread::scope(|scope| {
            let _ending = Ending(&kubelet.is_over);
            scope.spawn(|| kubelet.tend());
            kubelet.wait_rolled_out();
            test(&kubelet)
        });
        drop(controllers);
        let everything = ["statefulsets,pods,controllerrevisions,poddisruptionbudgets", "--all"];
        kubernetes.kubectl(&[&["delete", "--force"], &everything[..]].concat());
        result
    }

    /// Gives the tablet servers' template another image.
    pub fn set_image(&self, image: &str) {
        let (set, image) = (format!("statefulset/{TABLET_SERVERS}"), format!("fluss={image}"));
        self.bed.kubernetes().kubectl(&["set", "image", &set, &image]);
    }

    /// Gives the coordinators' template another image, and then the tablet servers'.
    pub fn upgrade(&self, image: &str) {
        let set = format!("statefulset/{COORDINATOR}");
        self.bed.kubernetes().kubectl(&["set", "image", &set, &format!("fluss={image}")]);
        self.set_image(image);
    }

    /// Begins a fault just before that server next starts.
    pub fn on_start(&self, server: usize, fault: impl FnOnce() -> Fault + Send + 'a) {
        self.on_start.lock().insert(Node::Tablet(server), Box::new(fault));
    }

    /// The servers whose pods were deleted, in order.
    pub fn stopped(&self) -> Vec<Node> {
        self.stopped.lock().clone()
    }

    /// Waits until every pod is current and ready.
    #[track_caller]
    pub fn wait_rolled_out(&self) {
        let counts = "-o=jsonpath={.items[*].status['updatedReplicas','readyReplicas']}";
        let generations = |field: &str| {
            let output = format!("-o=jsonpath={{.items[*].{field}}}");
            self.bed.kubernetes().kubectl(&["get", "statefulsets", &output])
        };
        until("the pods are current and ready", || {
            generations("metadata.generation") == generations("status.observedGeneration")
                && self.bed.kubernetes().kubectl(&["get", "statefulsets", counts])
                    == format!("{0} 3 {0} 3", self.coordinators)
        });
    }

    fn apply(&self, name: &str, replicas: usize, strategy: &str) {
        let labels = json!({"app": name});
        // A pod on no node would be deleted without waiting for its process.
        let pod = json!({"nodeName": "node", "containers": [{"name": "fluss", "image": "first"}]});
        let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        let claims =
            self.has_volumes.then(|| json!([{"metadata": {"name": "data"}, "spec": claim}]));
        let set = json!({
            "apiVersion": "apps/v1",
            "kind": "StatefulSet",
            "metadata": {"name": name},
            "spec": {
                "replicas": replicas,
                "volumeClaimTemplates": claims,
                "updateStrategy": {"type": strategy},
                "selector": {"matchLabels": labels},
                "template": {"metadata": {"labels": labels}, "spec": pod},
            },
        });
        self.bed.kubernetes().try_apply(&set.to_string()).expect("a StatefulSet");
    }

    fn tend(&self) {
        let mut faults = Vec::new();
        while !self.is_over.load(Ordering::Relaxed) {
            for pod in RUNTIME.block_on(self.pods.list(&Default::default())).expect("the pods") {
                faults.extend(self.sync(&pod));
            }
            thread::sleep(Duration::from_millis(100));
        }
    }

    fn sync(&self, pod: &Pod) -> Option<Fault> {
        let (name, fluss) = (pod.name_any(), self.bed.fluss());
        let node = match name.strip_prefix(TABLET_SERVERS) {
            Some(ordinal) => Node::Tablet(ordinal[1..].parse().expect("an ordinal")),
            None if name.ends_with("-1") => Node::Standby,
            None => Node::Coordinator,
        };
        if pod.metadata.deletion_timestamp.is_some() {
            self.stopped.lock().push(node);
            fluss.stop_server(node);
            let at_once = DeleteParams::default().grace_period(0);
            RUNTIME.block_on(self.pods.delete(&name, &at_once)).expect("a deletion");
            return None;
        }
        let is_broken = pod.spec.as_ref()?.containers[0].image.as_deref() == Some("broken");
        if is_broken || pod.status.as_ref()?.phase.as_deref() == Some("Running") {
            return None;
        }
        let fault = self.on_start.lock().remove(&node).map(|begin| begin());
        fluss.open_server(node);
        let ready = json!({"type": "Ready", "status": "True"});
        let running = Patch::Merge(
            json!({"status": {"phase": "Running", "podIP": node.host(), "conditions": [ready]}}),
        );
        RUNTIME.block_on(self.pods.patch_status(&name, &Default::default(), &running)).ok();
        fault
    }
}
