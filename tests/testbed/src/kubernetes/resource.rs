//! A handle on one Engine, Table or AlterJob.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::{Event, ObjectReference};
use kube::{
    Api, Client,
    api::{
        ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams, WatchEvent,
        WatchParams,
    },
    runtime::{
        WatchStreamExt,
        events::{self, EventType, Recorder},
        watcher,
    },
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::{Condition, ControlPlane, Object};
use crate::{eventually, until, wait::RUNTIME};

/// The resource need not exist.
pub struct Resource {
    client: Client,
    api: Api<DynamicObject>,
    kind: String,
    namespace: String,
    name: String,
}

/// Every version of a resource since the recording began.
pub struct History {
    versions: Arc<Mutex<Vec<Object>>>,
    _watch: AbortOnDropHandle<()>,
}

fn api_resource(kind: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("tablekeeper.dev", "v1alpha1", kind))
}

impl ControlPlane {
    /// One of Tablekeeper's resources.
    pub fn resource(&self, kind: &str, namespace: &str, name: &str) -> Resource {
        Resource {
            client: self.client.clone(),
            api: Api::namespaced_with(self.client.clone(), namespace, &api_resource(kind)),
            kind: kind.into(),
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    /// Every AlterJob, by name.
    pub fn jobs(&self) -> Vec<Resource> {
        self.all("AlterJob")
    }

    /// Until the result is dropped, tells `seen` of each version of each Table, and whether it is gone.
    pub fn watch_tables<F>(&self, mut seen: F) -> impl Sized + use<F>
    where
        F: FnMut(Object, bool) + Send + 'static,
    {
        use watcher::Event::{Apply, Delete, InitApply};
        let api = Api::<DynamicObject>::all_with(self.client.clone(), &api_resource("Table"));
        let events = watcher(api, watcher::Config::default()).default_backoff();
        AbortOnDropHandle::new(RUNTIME.spawn(events.for_each(move |event| {
            match event {
                Ok(Apply(table) | InitApply(table)) => seen(Object(json!(table)), false),
                Ok(Delete(table)) => seen(Object(json!(table)), true),
                _ => {}
            }
            std::future::ready(())
        })))
    }

    fn all(&self, kind: &str) -> Vec<Resource> {
        let api = Api::<DynamicObject>::all_with(self.client.clone(), &api_resource(kind));
        let objects = RUNTIME.block_on(api.list(&ListParams::default())).expect("a list");
        let resource = |object: DynamicObject| {
            let [namespace, name] =
                [object.metadata.namespace, object.metadata.name].map(Option::unwrap_or_default);
            self.resource(kind, &namespace, &name)
        };
        objects.into_iter().map(resource).collect()
    }

    /// Removes every resource of that kind, finalizers or not.
    pub(crate) fn remove_all(&self, kind: &str) {
        for resource in self.all(kind) {
            resource.patch(json!({"metadata": {"finalizers": null}}));
            if resource.try_get().is_some() {
                resource.delete();
            }
        }
    }

    pub(crate) fn remove_events(&self) {
        for namespace in ["default", "team-a"] {
            let api = Api::<Event>::namespaced(self.client.clone(), namespace);
            RUNTIME
                .block_on(api.delete_collection(&Default::default(), &Default::default()))
                .expect("Events are removed");
        }
    }
}

impl Resource {
    /// In one request, with no kubectl to start.
    #[track_caller]
    pub fn create(&self, spec: &Value) {
        let object = DynamicObject::new(&self.name, &api_resource(&self.kind));
        let object = object.data(json!({"spec": spec}));
        RUNTIME.block_on(self.api.create(&Default::default(), &object)).expect("a creation");
    }

    /// `None` if it does not exist.
    pub fn try_get(&self) -> Option<Object> {
        let object = RUNTIME.block_on(self.api.get_opt(&self.name)).expect("a read");
        object.map(|object| Object(json!(object)))
    }

    /// The resource, which must exist.
    #[track_caller]
    pub fn get(&self) -> Object {
        self.try_get().unwrap_or_else(|| panic!("{} {} does not exist", self.kind, self.name))
    }

    /// The first version seen for which `holds`.
    #[track_caller]
    pub fn wait(&self, what: &str, holds: impl Fn(&Object) -> bool) -> Object {
        eventually(&format!("{} {}: {what}", self.kind, self.name), || {
            self.try_get().filter(&holds)
        })
    }

    /// Waits until Ready is True for the current generation.
    #[track_caller]
    pub fn wait_ready(&self) -> Object {
        self.wait("Ready", |object| object.is("Ready"))
    }

    /// Waits until `condition` is True with that reason, and gives its message.
    #[track_caller]
    pub fn wait_for(&self, condition: &str, reason: &str) -> String {
        let holds =
            |object: &Object| object.is(condition) && object.condition(condition).reason == reason;
        self.wait(&format!("{condition} because {reason}"), holds).condition(condition).message
    }

    /// Waits until the message of `condition` has `text` in it.
    #[track_caller]
    pub fn wait_saying(&self, condition: &str, text: &str) -> Condition {
        let says = |object: &Object| object.condition(condition).message.contains(text);
        self.wait(&format!("{condition} says {text:?}"), says).condition(condition)
    }

    /// Waits until a pending leader is not being repaired for that reason.
    #[track_caller]
    pub fn wait_held(&self, reason: &str) -> Object {
        self.wait(&format!("a leader is held back by {reason}"), |table| table.holds_back(reason))
    }

    /// Waits until an AlterJob is in that phase.
    #[track_caller]
    pub fn wait_phase(&self, phase: &str) -> Object {
        let is_over = |job: &Object| job["status"]["finishedAt"].is_string();
        let job = self.wait(phase, |job| job["status"]["phase"] == phase || is_over(job));
        assert_eq!(job["status"]["phase"], phase, "{:?}", job.condition("Ready"));
        job
    }

    /// Approves an AlterJob once it asks, and gives the digest.
    #[track_caller]
    pub fn approve(&self) -> String {
        let digest = self.wait_phase("AwaitingApproval")["status"]["digest"].clone();
        self.edit(json!({"approve": digest}));
        digest.as_str().expect("a digest").into()
    }

    /// Takes it away, and creates it again as a backup tool would: with a new uid and no status.
    #[track_caller]
    pub fn restore_from_backup(&self) {
        let (object, params) = (self.get(), Default::default());
        let metadata = json!({"name": self.name, "annotations": object["metadata"]["annotations"]});
        let (version, kind, spec) = (&object["apiVersion"], &object["kind"], &object["spec"]);
        let copy = json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec});
        self.patch(json!({"metadata": {"finalizers": null}}));
        self.delete();
        let copy = serde_json::from_value(copy).expect("a resource");
        RUNTIME.block_on(self.api.create(&params, &copy)).expect("a resource");
    }

    /// Merges into the status.
    #[track_caller]
    pub fn restore_status(&self, status: &Value) {
        let (params, patch) = (PatchParams::default(), Patch::Merge(json!({"status": status})));
        RUNTIME.block_on(self.api.patch_status(&self.name, &params, &patch)).expect("a patch");
    }

    /// Waits until it no longer exists.
    #[track_caller]
    pub fn wait_gone(&self) {
        until(&format!("{} {} is gone", self.kind, self.name), || self.try_get().is_none());
    }

    /// A JSON merge patch.
    #[track_caller]
    pub fn patch(&self, patch: Value) {
        let (params, patch) = (PatchParams::default(), Patch::Merge(patch));
        RUNTIME.block_on(self.api.patch(&self.name, &params, &patch)).expect("a patch");
    }

    /// A JSON merge patch of the spec.
    #[track_caller]
    pub fn edit(&self, spec: Value) {
        self.patch(json!({"spec": spec}));
    }

    /// Sets the annotation `tablekeeper.dev/<key>`.
    #[track_caller]
    pub fn annotate(&self, key: &str, value: impl ToString) {
        let annotations = json!({format!("tablekeeper.dev/{key}"): value.to_string()});
        self.patch(json!({"metadata": {"annotations": annotations}}));
    }

    /// Does not wait for finalizers.
    #[track_caller]
    pub fn delete(&self) {
        RUNTIME.block_on(self.api.delete(&self.name, &Default::default())).expect("a delete");
    }

    /// Writes an Event about it, as the operator would.
    #[track_caller]
    pub fn publish_event(&self, reason: &str) {
        let regarding = ObjectReference {
            kind: Some(self.kind.clone()),
            namespace: Some(self.namespace.clone()),
            name: Some(self.name.clone()),
            ..ObjectReference::default()
        };
        let event = events::Event {
            type_: EventType::Normal,
            reason: reason.into(),
            note: Some(format!("{reason} by the testbed")),
            action: "Reconcile".into(),
            secondary: None,
        };
        let recorder = Recorder::new(self.client.clone(), "testbed".into());
        RUNTIME.block_on(recorder.publish(&event, &regarding)).expect("an Event");
    }

    /// Its Events with that reason, each as "type: message". They outlive it.
    pub fn events(&self, reason: &str) -> Vec<String> {
        let (kind, name) = (&self.kind, &self.name);
        let fields =
            format!("involvedObject.kind={kind},involvedObject.name={name},reason={reason}");
        let api = Api::<Event>::namespaced(self.client.clone(), &self.namespace);
        let events = RUNTIME.block_on(api.list(&ListParams::default().fields(&fields)));
        let text = |event: Event| [event.type_, event.message].map(Option::unwrap_or_default);
        events.expect("Events").into_iter().map(|event| text(event).join(": ")).collect()
    }

    /// The first of [`Self::events`], once there is one.
    #[track_caller]
    pub fn wait_event(&self, reason: &str) -> String {
        eventually(&format!("{} {} has an Event {reason}", self.kind, self.name), || {
            self.events(reason).into_iter().next()
        })
    }

    /// Records the present version and every later one.
    pub fn history(&self) -> History {
        let present = self.get();
        let version =
            present["metadata"]["resourceVersion"].as_str().expect("a version").to_owned();
        let versions = Arc::new(Mutex::new(vec![present]));
        let params = WatchParams::default().fields(&format!("metadata.name={}", self.name));
        let events = RUNTIME.block_on(self.api.watch(&params, &version)).expect("a watch");
        let recorded = versions.clone();
        let watch = RUNTIME.spawn(async move {
            let record = |event: WatchEvent<DynamicObject>| {
                if let WatchEvent::Added(object) | WatchEvent::Modified(object) = event {
                    recorded.lock().push(Object(json!(object)));
                }
                std::future::ready(Ok(()))
            };
            events.try_for_each(record).await.ok();
        });
        History { versions, _watch: AbortOnDropHandle::new(watch) }
    }
}

impl History {
    /// Waits until some version `holds`, however briefly it stood, and returns the first.
    #[track_caller]
    pub fn wait(&self, what: &str, holds: impl Fn(&Object) -> bool) -> Object {
        eventually(what, || self.versions.lock().iter().find(|it| holds(it)).cloned())
    }

    /// The versions up to and including `last`, once the watch has delivered it.
    #[track_caller]
    pub fn through(&self, last: &Object) -> Vec<Object> {
        eventually("the watch catches up", || {
            let versions = self.versions.lock();
            let version = &last["metadata"]["resourceVersion"];
            let end = versions.iter().position(|v| v["metadata"]["resourceVersion"] == *version)?;
            Some(versions[..=end].to_vec())
        })
    }
}
