//! As much of the Kubernetes API as the operator uses, over the [`Store`](super::store::Store).

use std::{convert::Infallible, io, time::Duration};

use axum::{
    body::Body,
    http::{Method, Request, Response},
};
use futures::{Stream, stream};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use super::{
    line::{Call, Line},
    store::Answer,
    world::World,
};

impl Line {
    pub fn client(&self) -> kube::Client {
        let line = self.clone();
        kube::Client::new(tower::service_fn(move |request| line.clone().serve(request)), "default")
    }

    async fn serve(self, request: Request<kube::client::Body>) -> io::Result<Response<Body>> {
        let (head, body) = request.into_parts();
        let body = serde_json::from_slice(&body.collect_bytes().await.unwrap()).unwrap_or_default();
        let path = head.uri.path().replace("/namespaces/default", "");
        let path = Vec::from_iter(path.split('/').skip(4).map(String::from));
        let query = head.uri.query().unwrap_or_default();
        if query.contains("watch=true") {
            let after = query.split('&').find_map(|pair| pair.strip_prefix("resourceVersion="));
            let events = self.watch(kind(&path[0]), after.unwrap().parse().unwrap());
            return Ok(Response::new(Body::from_stream(events)));
        }
        if path[0] == "events" {
            // It is logged even if it is lost.
            self.world.lock().hear(self.operator, &body);
        }
        let what = format!("{} {}", head.method, path.join("/"));
        let call = Call { what, is_write: head.method != Method::GET, may_repeat: true };
        let answer =
            self.send(call, move |world, _| world.answer(&head.method, &path, &body)).await;
        let (code, reply) = match answer.ok_or(io::ErrorKind::ConnectionReset)? {
            Ok(object) => (200, object),
            Err((code, reason)) => (
                code,
                json!({"status": "Failure", "reason": reason, "message": reason, "code": code}),
            ),
        };
        Ok(Response::builder().status(code).body(reply.to_string().into()).unwrap())
    }

    /// In bad weather its events come late, which makes the operator's cache stale.
    fn watch(
        self,
        kind: &'static str,
        after: usize,
    ) -> impl Stream<Item = Result<String, Infallible>> {
        stream::unfold((self, after), move |(line, mut seen)| async move {
            let news = line.world.lock().news.clone();
            loop {
                while line.world.lock().written_at.len() <= seen {
                    news.notified().await;
                }
                seen += 1;
                let (event, arrival) = {
                    let mut world = line.world.lock();
                    let (event, object) = &world.store.log[seen - 1];
                    if object["kind"] != kind {
                        continue;
                    }
                    let event = format!("{{\"type\":\"{event}\",\"object\":{object}}}\n");
                    let longest = if world.is_unlucky(4.0) { 10_000 } else { 8 };
                    let lag = Duration::from_millis(world.dice.u64(1..longest));
                    (event, world.written_at[seen - 1] + lag)
                };
                if arrival > Instant::now() {
                    sleep_until(arrival).await;
                }
                return Some((Ok(event), (line, seen)));
            }
        })
    }
}

impl World {
    fn answer(&mut self, method: &Method, path: &[String], body: &Value) -> Answer {
        let (now, store) = (self.now(), &mut self.store);
        match (method, &Vec::from_iter(path.iter().map(String::as_str))[..]) {
            (&Method::POST, ["events"]) => Ok(body.clone()),
            (&Method::GET, ["customresourcedefinitions", name]) => {
                Ok(json!({"metadata": {"name": name}}))
            }
            (&Method::GET, [plural]) => {
                let (version, items) =
                    (store.log.len().to_string(), Vec::from_iter(store.list(kind(plural))));
                Ok(json!({"metadata": {"resourceVersion": version}, "items": items}))
            }
            (&Method::GET, [plural, name]) => store.get(kind(plural), name),
            (&Method::POST, [_]) => store.create(body.clone(), now),
            (&Method::DELETE, [plural, name]) => {
                store.delete(kind(plural), name, &body["preconditions"], now)
            }
            (&Method::PATCH, [plural, name, status @ ..]) => {
                let written = store.update(kind(plural), name, !status.is_empty(), |object| {
                    match serde_json::from_value::<json_patch::Patch>(body.clone()) {
                        Ok(operations) => json_patch::patch(object, &operations).unwrap(),
                        Err(_) => json_patch::merge(object, body),
                    }
                })?;
                self.lie_in_wait(written["spec"]["tableRef"]["name"].as_str().unwrap_or(name));
                Ok(written)
            }
            unknown => panic!("the simulated API server does not serve {unknown:?}"),
        }
    }
}

fn kind(plural: &str) -> &'static str {
    let is_named = |kind: &&str| plural.strip_suffix('s') == Some(&kind.to_lowercase());
    ["Engine", "Table", "AlterJob"].into_iter().find(is_named).unwrap()
}
