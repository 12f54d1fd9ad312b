//! Serves as much of the Kubernetes API as the operator uses, over the
//! [`Store`](super::store::Store).

use std::{convert::Infallible, future::pending, io, time::Duration};

use axum::{
    body::Body,
    http::{Method, Request, Response},
};
use futures::{Stream, stream};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::{
    faulty_link::{Call, FaultyLink},
    store::Answer,
    world::World,
};

impl FaultyLink {
    pub fn client(&self) -> kube::Client {
        let link = self.clone();
        kube::Client::new(tower::service_fn(move |request| link.clone().serve(request)), "default")
    }

    async fn serve(self, request: Request<kube::client::Body>) -> io::Result<Response<Body>> {
        let (head, body) = request.into_parts();
        let body = serde_json::from_slice(&body.collect_bytes().await.unwrap()).unwrap_or_default();
        let path = head.uri.path().replace("/namespaces/default", "");
        let path = Vec::from_iter(path.split('/').skip(4).map(String::from));
        let query = head.uri.query().unwrap_or_default();
        let parameter = |name: &str| {
            query
                .split('&')
                .find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
                .map(String::from)
        };
        if self.world.lock().api_server.is_down {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        if query.contains("watch=true") {
            let after = parameter("resourceVersion").unwrap().parse().unwrap();
            let lasts = Duration::from_secs(
                parameter("timeoutSeconds").map_or(290, |it| it.parse().unwrap()),
            );
            return Ok(Response::new(Body::from_stream(self.watch(kind(&path[0]), after, lasts))));
        }
        let page = Page {
            limit: parameter("limit").map_or(usize::MAX, |it| it.parse().unwrap()),
            token: parameter("continue"),
        };
        if path[0] == "events" {
            // The Event is recorded even if the request is then lost.
            self.world.lock().record_event(self.operator, &body);
        }
        let what = format!("{} {}", head.method, path.join("/"));
        let call = Call { what, is_write: head.method != Method::GET, may_repeat: true };
        let answer =
            self.send(call, move |world, _| world.answer(&head.method, &path, &page, &body)).await;
        let (code, reply) = match answer.ok_or(io::ErrorKind::ConnectionReset)? {
            Ok(object) => (200, object),
            Err(error) => (error.0, failure(error)),
        };
        Ok(Response::builder().status(code).body(reply.to_string().into()).unwrap())
    }

    /// Streams the changes to one kind. While faults are on, events can come late, which makes the
    /// operator's store stale, or the watch can fail with 410.
    fn watch(
        self,
        kind: &'static str,
        after: usize,
        lasts: Duration,
    ) -> impl Stream<Item = Result<String, Infallible>> {
        let began = Instant::now();
        let event = |kind: &str, object: &Value| {
            Ok(format!("{{\"type\":\"{kind}\",\"object\":{object}}}\n"))
        };
        let is_gone = {
            let mut world = self.world.lock();
            after < world.api_server.compacted || world.is_unlucky(2.0)
        };
        stream::unfold(Some((self, after)), move |state| async move {
            let (link, mut seen) = state?;
            if is_gone {
                return Some((event("ERROR", &failure((410, "Expired"))), None));
            }
            let news = link.world.lock().news.clone();
            loop {
                let has_news =
                    |world: &World| world.written_at.len() > seen && !world.api_server.is_stuck;
                while !has_news(&link.world.lock()) && began.elapsed() < lasts {
                    timeout_at(began + lasts, news.notified()).await.ok();
                }
                if link.world.lock().api_server.hung_until >= Some(began) {
                    pending::<()>().await;
                }
                if link.world.lock().api_server.is_down {
                    return None;
                }
                if began.elapsed() >= lasts {
                    let bookmark = json!({"apiVersion": "v1", "kind": kind, "metadata": {"resourceVersion": seen.to_string()}});
                    return Some((event("BOOKMARK", &bookmark), None));
                }
                seen += 1;
                let (event, arrival) = {
                    let mut world = link.world.lock();
                    let (what, object) = &world.store.log[seen - 1];
                    if object["kind"] != kind {
                        continue;
                    }
                    let is_readable = world.api_server.unreadable != Some(seen);
                    let event = event(what, if is_readable { object } else { &Value::Null });
                    let longest = if world.is_unlucky(4.0) { 10_000 } else { 8 };
                    let lag = Duration::from_millis(world.rng.u64(1..longest));
                    (event, world.written_at[seen - 1] + lag)
                };
                if arrival > Instant::now() {
                    sleep_until(arrival).await;
                }
                return Some((event, Some((link, seen))));
            }
        })
    }
}

/// Which part of a list is asked for.
struct Page {
    limit: usize,
    /// The version of the first page, and how many objects have been listed.
    token: Option<String>,
}

fn failure((code, reason): (u16, &str)) -> Value {
    json!({"status": "Failure", "reason": reason, "message": reason, "code": code})
}

impl World {
    fn answer(&mut self, method: &Method, path: &[String], page: &Page, body: &Value) -> Answer {
        let now = self.now();
        let store = &mut self.store;
        match (method, &Vec::from_iter(path.iter().map(String::as_str))[..]) {
            (&Method::POST, ["events"]) => Ok(body.clone()),
            (&Method::GET, ["customresourcedefinitions", name]) => {
                Ok(json!({"metadata": {"name": name}}))
            }
            (&Method::GET, [plural]) => {
                let token = page.token.as_ref().map(|token| token.split_once('-').unwrap());
                let (version, listed) = token.map_or((store.log.len(), 0), |(a, b)| {
                    (a.parse().unwrap(), b.parse().unwrap())
                });
                if version < self.api_server.compacted {
                    return Err((410, "Expired"));
                }
                let rest = store.list_at(kind(plural), version).split_off(listed);
                let token =
                    (rest.len() > page.limit).then(|| format!("{version}-{}", listed + page.limit));
                let metadata = json!({"resourceVersion": version.to_string(), "continue": token});
                Ok(
                    json!({"metadata": metadata, "items": Vec::from_iter(rest.into_iter().take(page.limit))}),
                )
            }
            (&Method::PUT, [plural, name]) => {
                store.update(kind(plural), name, false, |object| *object = body.clone())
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
                self.maybe_interfere(written["spec"]["tableRef"]["name"].as_str().unwrap_or(name));
                Ok(written)
            }
            // A garbled marker can name any namespace.
            (&Method::GET, ["namespaces", ..]) => Err((404, "NotFound")),
            unknown => panic!("the simulated API server does not serve {unknown:?}"),
        }
    }
}

fn kind(plural: &str) -> &'static str {
    let is_named = |kind: &&str| plural.strip_suffix('s') == Some(&kind.to_lowercase());
    ["Engine", "Table", "AlterJob", "Lease"].into_iter().find(is_named).unwrap()
}
