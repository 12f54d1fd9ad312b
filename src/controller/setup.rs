//! Checks at start-up that the CRDs and permissions are in place. A mistake there is reported in
//! one clear sentence, instead of making every reconcile fail.

use k8s_openapi::{
    api::{
        authorization::v1::{
            ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
        },
        core::v1::Namespace,
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{Api, Client, api::PostParams};
use serde_json::{Value, json};

use super::runtime::client::call;
use crate::{
    api,
    status::{Reason, StatusMessage, text},
};

/// A permission, as an API group, a resource and the verbs on it.
type Rule = (&'static str, &'static str, &'static [&'static str]);

/// The permissions that the reconcilers need. Secrets are not listed, because the right to read
/// them may be limited by name. An Engine reports it if its own Secret cannot be read.
const TO_RECONCILE: [Rule; 7] = [
    ("tablekeeper.dev", "engines", &["get", "list", "watch", "patch"]),
    ("tablekeeper.dev", "tables", &["get", "list", "watch", "patch"]),
    ("tablekeeper.dev", "alterjobs", &["get", "list", "watch", "patch", "create", "delete"]),
    ("tablekeeper.dev", "engines/status", &["patch"]),
    ("tablekeeper.dev", "tables/status", &["patch"]),
    ("tablekeeper.dev", "alterjobs/status", &["patch"]),
    ("events.k8s.io", "events", &["create"]),
];

/// Checks that the installed CRDs have every field of this release. The API server silently drops a
/// field that its CRD lacks, and that could be a ledger or another record of what is about to be
/// sent.
pub async fn check_crds(client: &Client) -> Result<(), StatusMessage> {
    const SCHEMA: &str = "/spec/versions/0/schema/openAPIV3Schema";
    let fix = "upgrade the chart, or run `tablekeeper crds | kubectl apply -f -`";
    for ours in api::crds() {
        let name = ours.pointer("/metadata/name").and_then(Value::as_str).unwrap_or_default();
        let unusable =
            |why: &str| Reason::KubernetesError.because(format!("CRD {name} {why}; {fix}"));
        let crds = Api::<CustomResourceDefinition>::all(client.clone());
        let installed = call(&format!("read CRD {name}"), crds.get_opt(name)).await?;
        let installed = json!(installed.ok_or_else(|| unusable("is not installed"))?);
        if let Some(field) =
            ours.pointer(SCHEMA).and_then(|ours| missing_field(ours, installed.pointer(SCHEMA)))
        {
            return Err(unusable(&format!(
                "is older than this release, and lacks {}",
                field.trim_start_matches('.')
            )));
        }
    }
    Ok(())
}

/// Returns the path of the first field in the schema `ours` that `installed` lacks.
fn missing_field(ours: &Value, installed: Option<&Value>) -> Option<String> {
    let Some(installed) = installed else { return Some(String::new()) };
    let fields = ours.get("properties").and_then(Value::as_object);
    for (name, field) in fields.into_iter().flatten() {
        let installed_field = installed.get("properties").and_then(|fields| fields.get(name));
        if let Some(rest) = missing_field(field, installed_field) {
            return Some(format!(".{name}{rest}"));
        }
    }
    missing_field(ours.get("items")?, installed.get("items"))
}

/// Returns an id for the Kubernetes cluster. It is the uid of `kube-system`, which every cluster
/// has and never deletes.
pub async fn cluster_id(client: &Client) -> Result<String, StatusMessage> {
    let namespaces = Api::<Namespace>::all(client.clone());
    let what = "read namespace kube-system, whose uid names this installation";
    let uid = call(what, namespaces.get_metadata("kube-system")).await?.metadata.uid;
    uid.ok_or_else(|| Reason::KubernetesError.because("namespace kube-system has no uid"))
}

/// Checks the reconcilers' permissions in one namespace, or in all of them if `namespace` is
/// `None`.
pub async fn check_rights(client: &Client, namespace: Option<&str>) -> Result<(), StatusMessage> {
    require(client, &TO_RECONCILE, namespace, None).await
}

pub async fn check_lease_rights(client: &Client, lease: &str) -> Result<(), StatusMessage> {
    let rule = ("coordination.k8s.io", "leases", &["get", "update", "create"][..]);
    require(client, &[rule], Some(client.default_namespace()), Some(lease)).await
}

async fn require(
    client: &Client,
    rules: &[Rule],
    namespace: Option<&str>,
    name: Option<&str>,
) -> Result<(), StatusMessage> {
    let reviews = Api::<SelfSubjectAccessReview>::all(client.clone());
    let mut missing = Vec::new();
    let asked: Vec<_> = rules
        .iter()
        .flat_map(|&(group, path, verbs)| verbs.iter().map(move |&verb| (group, path, verb)))
        .collect();
    for (group, path, verb) in asked {
        let mut parts = path.split('/').map(String::from);
        let attributes = ResourceAttributes {
            group: Some(group.to_string()),
            resource: parts.next(),
            subresource: parts.next(),
            verb: Some(verb.to_string()),
            namespace: namespace.map(String::from),
            name: name.map(String::from),
            ..ResourceAttributes::default()
        };
        let spec = SelfSubjectAccessReviewSpec {
            resource_attributes: Some(attributes),
            ..Default::default()
        };
        let params = PostParams::default();
        let review = SelfSubjectAccessReview { spec, ..Default::default() };
        let answer = call("check a permission", reviews.create(&params, &review)).await?;
        if answer.status.is_none_or(|status| !status.allowed) {
            missing.push(format!("{verb} {path}"));
        }
    }
    if missing.is_empty() {
        return Ok(());
    }
    let place = namespace.map_or("every namespace".into(), |name| format!("namespace {name}"));
    Err(Reason::NotAuthorized
        .because(format!("it needs permission to {} in {place}", text::list(missing))))
}
