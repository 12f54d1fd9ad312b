//! Stores the simulated API server's objects, in one namespace. An error is an HTTP status with its
//! reason.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Value, json};

pub type Answer = Result<Value, (u16, &'static str)>;

const NOT_FOUND: (u16, &str) = (404, "NotFound");
const CONFLICT: (u16, &str) = (409, "Conflict");

#[derive(Default)]
pub struct Store {
    /// Every version of every object, with its watch event's type. A version's number is its
    /// place, counted from 1.
    pub log: Vec<(&'static str, Value)>,
    /// The current objects, by kind and name.
    objects: BTreeMap<(String, String), Value>,
}

impl Store {
    pub fn get(&self, kind: &str, name: &str) -> Answer {
        self.objects.get(&(kind.into(), name.into())).cloned().ok_or(NOT_FOUND)
    }

    pub fn list<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Value> {
        self.objects.iter().filter(move |((it, _), _)| it == kind).map(|(_, object)| object)
    }

    /// Returns the objects of one kind as they were at that version, in order of name.
    pub fn list_at(&self, kind: &str, version: usize) -> Vec<&Value> {
        let mut objects = BTreeMap::new();
        for (event, object) in self.log[..version].iter().filter(|(_, it)| it["kind"] == kind) {
            objects.insert(name(object), Some(object).filter(|_| *event != "DELETED"));
        }
        objects.into_values().flatten().collect()
    }

    pub fn create(&mut self, mut object: Value, now: Timestamp) -> Answer {
        if self.objects.contains_key(&key(&object)) {
            return Err((409, "AlreadyExists"));
        }
        let given = json!({"status": null, "metadata": {
            "namespace": "default",
            "uid": format!("u{}", self.log.len()),
            "generation": 1,
            "creationTimestamp": in_seconds(now),
        }});
        json_patch::merge(&mut object, &given);
        Ok(self.commit("ADDED", object))
    }

    /// A write reaches either the status or the rest. One that changes nothing makes no version.
    pub fn update(
        &mut self,
        kind: &str,
        name: &str,
        is_status: bool,
        edit: impl FnOnce(&mut Value),
    ) -> Answer {
        let old = self.get(kind, name)?;
        let mut edited = old.clone();
        edit(&mut edited);
        if edited["metadata"]["resourceVersion"] != old["metadata"]["resourceVersion"] {
            return Err(CONFLICT);
        }
        let (mut new, status) = match is_status {
            true => (old.clone(), edited["status"].take()),
            false => (edited, old["status"].clone()),
        };
        new["status"] = status;
        new.as_object_mut().unwrap().retain(|_, field| !field.is_null());
        new["metadata"]
            .as_object_mut()
            .unwrap()
            .retain(|_, field| *field != json!([]) && *field != json!({}));
        if new["spec"] != old["spec"] {
            next_generation(&mut new);
        }
        if is_terminating(&old) && new["metadata"]["finalizers"].is_null() {
            self.commit("DELETED", old);
            return Ok(new);
        } else if is_terminating(&old)
            && finalizers(&new).any(|it| finalizers(&old).all(|had| had != it))
        {
            return Err((422, "Invalid"));
        }
        Ok(if new == old { old } else { self.commit("MODIFIED", new) })
    }

    pub fn delete(
        &mut self,
        kind: &str,
        name: &str,
        preconditions: &Value,
        now: Timestamp,
    ) -> Answer {
        let mut object = self.get(kind, name)?;
        let mut conditions = preconditions.as_object().into_iter().flatten();
        if conditions.any(|(field, value)| object["metadata"][field] != *value) {
            Err(CONFLICT)
        } else if object["metadata"]["finalizers"].is_null() {
            Ok(self.commit("DELETED", object))
        } else if is_terminating(&object) {
            Ok(object)
        } else {
            object["metadata"]["deletionTimestamp"] = in_seconds(now);
            next_generation(&mut object);
            Ok(self.commit("MODIFIED", object))
        }
    }

    /// Deletes the jobs whose Table is gone.
    pub fn collect_garbage(&mut self, now: Timestamp) {
        let is_orphan = |job: &&Value| {
            let owner = &job["metadata"]["ownerReferences"][0]["uid"];
            !owner.is_null() && self.list("Table").all(|table| table["metadata"]["uid"] != *owner)
        };
        for (kind, name) in Vec::from_iter(self.list("AlterJob").filter(is_orphan).map(key)) {
            self.delete(&kind, &name, &Value::Null, now).unwrap();
        }
    }

    fn commit(&mut self, event: &'static str, mut object: Value) -> Value {
        object["metadata"]["resourceVersion"] = json!((self.log.len() + 1).to_string());
        match event {
            "DELETED" => self.objects.remove(&key(&object)),
            _ => self.objects.insert(key(&object), object.clone()),
        };
        self.log.push((event, object.clone()));
        object
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> impl Iterator<Item = &Value> + Clone {
    value.as_array().into_iter().flatten()
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub fn is_terminating(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

/// Returns that condition, or null unless the status describes the spec as it is.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let is_current = object["status"]["observedGeneration"] == object["metadata"]["generation"];
    let found = items(&object["status"]["conditions"]).find(|it| is_current && it["type"] == kind);
    found.unwrap_or(&Value::Null)
}

pub fn is_ready(object: &Value) -> bool {
    condition(object, "Ready")["status"] == "True"
}

fn finalizers(object: &Value) -> impl Iterator<Item = &Value> {
    items(&object["metadata"]["finalizers"])
}

fn key(object: &Value) -> (String, String) {
    (text(&object["kind"]).into(), name(object).into())
}

fn next_generation(object: &mut Value) {
    let generation = &mut object["metadata"]["generation"];
    *generation = json!(generation.as_i64().unwrap() + 1);
}

fn in_seconds(time: Timestamp) -> Value {
    json!(Timestamp::from_second(time.as_second()).unwrap())
}
