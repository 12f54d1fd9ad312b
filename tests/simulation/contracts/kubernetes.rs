//! The contract with the API server. It covers versions, subresources, finalizers and watches.

use futures::{StreamExt, TryStreamExt};
use kube::{
    Api, Client,
    api::{ApiResource, DeleteParams, DynamicObject, Patch, Preconditions, WatchEvent},
};
use serde_json::{Value, json};

use crate::api::Table;

/// A client for Tables, whose errors are HTTP status codes.
struct Tables(Api<DynamicObject>);

fn outcome(result: kube::Result<DynamicObject>) -> Result<Value, u16> {
    match result {
        Err(kube::Error::Api(status)) => Err(status.code),
        result => Ok(json!(result.unwrap())),
    }
}

fn version(object: &Value) -> &Value {
    &object["metadata"]["resourceVersion"]
}

impl Tables {
    async fn create(&self, name: &str) -> Result<Value, u16> {
        let columns = json!([{"name": "id", "type": "INT"}]);
        let table = json!({
            "apiVersion": "tablekeeper.dev/v1alpha1",
            "kind": "Table",
            "metadata": {"name": name},
            "spec": {"engineRef": {"name": "e"}, "database": "shop", "columns": columns},
            "status": {"tableId": 9},
        });
        outcome(self.0.create(&Default::default(), &serde_json::from_value(table).unwrap()).await)
    }

    async fn patch(&self, name: &str, patch: Value) -> Result<Value, u16> {
        outcome(self.0.patch(name, &Default::default(), &Patch::Merge(patch)).await)
    }

    /// Writes the status as the operator does, with a JSON patch that names the version that was
    /// read.
    async fn write_status(&self, read: &Value, id: i64) -> Result<Value, u16> {
        let operations = json!([
            {"op": "replace", "path": "/metadata/resourceVersion", "value": version(read)},
            {"op": "add", "path": "/status", "value": {"tableId": id}},
            {"op": "add", "path": "/spec/comment", "value": "ignored"},
        ]);
        let patch = Patch::Json::<()>(serde_json::from_value(operations).unwrap());
        let name = read["metadata"]["name"].as_str().unwrap();
        outcome(self.0.patch_status(name, &Default::default(), &patch).await)
    }

    async fn delete(&self, name: &str, uid: Option<&str>) -> Result<(), u16> {
        let conditions = Preconditions { uid: uid.map(Into::into), resource_version: None };
        match self.0.delete(name, &DeleteParams::default().preconditions(conditions)).await {
            Err(error) => outcome(Err(error)).map(|_| ()),
            Ok(_) => Ok(()),
        }
    }
}

pub async fn all(client: Client) {
    let tables = Tables(Api::namespaced_with(client, "default", &ApiResource::erase::<Table>(&())));
    a_name_is_taken_once_and_a_new_object_has_a_new_uid(&tables).await;
    spec_and_status_are_written_apart_and_a_stale_write_loses(&tables).await;
    a_finalizer_keeps_a_deleted_object(&tables).await;
    a_watch_gives_every_version_after_a_list(&tables).await;
}

async fn a_name_is_taken_once_and_a_new_object_has_a_new_uid(tables: &Tables) {
    assert_eq!(outcome(tables.0.get("a").await), Err(404));
    let first = tables.create("a").await.unwrap();
    assert_eq!(
        (&first["metadata"]["generation"], &first["status"]["tableId"]),
        (&json!(1), &Value::Null)
    );
    assert_eq!(tables.create("a").await, Err(409));
    assert_eq!(tables.delete("a", Some("another")).await, Err(409));
    assert_eq!(tables.delete("a", first["metadata"]["uid"].as_str()).await, Ok(()));
    assert_eq!(tables.write_status(&first, 1).await, Err(404));
    assert_ne!(tables.create("a").await.unwrap()["metadata"]["uid"], first["metadata"]["uid"]);
    assert_eq!(tables.write_status(&first, 1).await, Err(409));
}

async fn spec_and_status_are_written_apart_and_a_stale_write_loses(tables: &Tables) {
    let first = tables.create("b").await.unwrap();
    let second = tables.write_status(&first, 1).await.unwrap();
    assert_eq!((&second["spec"], &second["metadata"]["generation"]), (&first["spec"], &json!(1)));
    assert_eq!(tables.write_status(&first, 2).await, Err(409));
    assert_eq!(version(&tables.write_status(&second, 1).await.unwrap()), version(&second));

    let third =
        tables.patch("b", json!({"spec": {"buckets": 2}, "status": {"tableId": 3}})).await.unwrap();
    assert_eq!(
        (&third["status"]["tableId"], &third["metadata"]["generation"]),
        (&json!(1), &json!(2))
    );
    let annotate =
        |read| json!({"metadata": {"resourceVersion": version(read), "annotations": {"a": "b"}}});
    assert_eq!(tables.patch("b", annotate(&second)).await, Err(409));
    assert_eq!(tables.patch("b", annotate(&third)).await.unwrap()["metadata"]["generation"], 2);
}

async fn a_finalizer_keeps_a_deleted_object(tables: &Tables) {
    let set = async |names| tables.patch("c", json!({"metadata": {"finalizers": names}})).await;
    tables.create("c").await.unwrap();
    set(json!(["a.dev/a"])).await.unwrap();
    tables.delete("c", None).await.unwrap();
    let kept = outcome(tables.0.get("c").await).unwrap();
    assert!(
        kept["metadata"]["deletionTimestamp"].is_string() && kept["metadata"]["generation"] == 2
    );
    assert_eq!(set(json!(["a.dev/a", "a.dev/b"])).await, Err(422));
    assert_eq!(version(&set(json!([])).await.unwrap()), version(&kept));
    assert_eq!(outcome(tables.0.get("c").await), Err(404));
}

async fn a_watch_gives_every_version_after_a_list(tables: &Tables) {
    let listed =
        tables.0.list(&Default::default()).await.unwrap().metadata.resource_version.unwrap();
    tables.write_status(&tables.create("d").await.unwrap(), 1).await.unwrap();
    tables.delete("d", None).await.unwrap();
    let events = tables.0.watch(&Default::default(), &listed).await.unwrap();
    let summary = |event: WatchEvent<DynamicObject>| {
        let event = json!(event);
        format!("{} {}", event["type"], event["object"]["status"]["tableId"]).replace('"', "")
    };
    let events: Vec<_> = events.map_ok(summary).take(3).try_collect().await.unwrap();
    assert_eq!(events, ["ADDED null", "MODIFIED 1", "DELETED 1"]);
}
