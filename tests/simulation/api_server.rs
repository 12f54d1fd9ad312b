//! As much of the Kubernetes API as the operator uses: list, watch, get and conditional patch.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc};

use axum::{
    body::Body,
    http::{Method, Request, Response, StatusCode},
};
use futures::{Stream, StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::watch;

/// Every version of every object, in order. A version's number is its place, counted from 1.
#[derive(Clone, Default)]
pub struct ApiServer(Arc<watch::Sender<Vec<Value>>>);

impl ApiServer {
    pub fn client(&self) -> kube::Client {
        let server = self.clone();
        let serve = move |request| {
            let server = server.clone();
            async move { Ok::<_, Infallible>(server.serve(request).await) }
        };
        kube::Client::new(tower::service_fn(serve), "default")
    }

    pub fn create(&self, kind: &str, name: &str, spec: Value) {
        self.store(json!({
            "apiVersion": "tablekeeper.dev/v1alpha1",
            "kind": kind,
            "metadata": {"namespace": "default", "name": name, "uid": name, "generation": 1},
            "spec": spec,
        }));
    }

    pub fn versions(&self, name: &str) -> Vec<Value> {
        self.0
            .borrow()
            .iter()
            .filter(|object| object["metadata"]["name"] == name)
            .cloned()
            .collect()
    }

    /// Ends as soon as some version of the object `holds`.
    pub async fn wait(&self, name: &str, holds: impl Fn(&Value) -> bool) {
        let is_wanted = |object: &Value| object["metadata"]["name"] == name && holds(object);
        self.0.subscribe().wait_for(|log| log.iter().any(is_wanted)).await.unwrap();
    }

    fn store(&self, mut object: Value) -> Value {
        self.0.send_modify(|log| {
            object["metadata"]["resourceVersion"] = json!((log.len() + 1).to_string());
            log.push(object.clone());
        });
        object
    }

    fn latest(&self, name: &str) -> Value {
        self.0.borrow().iter().rfind(|object| object["metadata"]["name"] == name).unwrap().clone()
    }

    fn current(&self, plural: &str) -> BTreeMap<String, Value> {
        let named = |object: &Value| (text(&object["metadata"]["name"]).into(), object.clone());
        self.0.borrow().iter().filter(|object| is_among(object, plural)).map(named).collect()
    }

    async fn serve(&self, request: Request<kube::client::Body>) -> Response<Body> {
        let (head, body) = request.into_parts();
        let body = body.collect_bytes().await.unwrap();
        let query = head.uri.query().unwrap_or_default();
        let watched = query.split('&').find_map(|pair| pair.strip_prefix("resourceVersion="));
        let path: Vec<&str> = head.uri.path().split('/').skip(4).collect();
        let (status, reply) = match (head.method, &path[..]) {
            (Method::GET, [plural]) if query.contains("watch=true") => {
                let events = self.watch(plural.to_string(), watched.unwrap().parse().unwrap());
                return Response::new(Body::from_stream(events.map(Ok::<_, Infallible>)));
            }
            (Method::GET, [plural]) => {
                let version = self.0.borrow().len().to_string();
                let items: Vec<Value> = self.current(plural).into_values().collect();
                (StatusCode::OK, json!({"metadata": {"resourceVersion": version}, "items": items}))
            }
            (Method::GET, [_, _, _, name]) => (StatusCode::OK, self.latest(name)),
            (Method::PATCH, [_, _, _, name, ..]) => self.patch(&self.latest(name), &body),
            (Method::POST, [_, _, "events"]) => {
                (StatusCode::CREATED, serde_json::from_slice(&body).unwrap())
            }
            unknown => panic!("the stand-in does not serve {unknown:?}"),
        };
        Response::builder().status(status).body(reply.to_string().into()).unwrap()
    }

    fn patch(&self, old: &Value, patch: &[u8]) -> (StatusCode, Value) {
        let (mut new, patch): (Value, json_patch::Patch) =
            (old.clone(), serde_json::from_slice(patch).unwrap());
        json_patch::patch(&mut new, &patch).unwrap();
        if new["metadata"]["resourceVersion"] == old["metadata"]["resourceVersion"] {
            return (StatusCode::OK, self.store(new));
        }
        (StatusCode::CONFLICT, json!({"status": "Failure", "reason": "Conflict", "code": 409}))
    }

    fn watch(&self, plural: String, after: usize) -> impl Stream<Item = String> + use<> {
        let versions = stream::unfold((self.0.subscribe(), after), async |(mut log, seen)| {
            let object = log.wait_for(|log| log.len() > seen).await.ok()?[seen].clone();
            Some((object, (log, seen + 1)))
        });
        versions
            .filter(move |object| std::future::ready(is_among(object, &plural)))
            .map(|object| format!("{}\n", json!({"type": "MODIFIED", "object": object})))
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn is_among(object: &Value, plural: &str) -> bool {
    plural.strip_suffix('s') == Some(&text(&object["kind"]).to_lowercase())
}
