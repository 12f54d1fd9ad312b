//! Finds, in one clear sentence, what would otherwise fail for ever: CRDs and permissions.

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

/// The group, the resource, and the verbs.
type Rule = (&'static str, &'static str, &'static [&'static str]);

/// Secrets are not here, since the right to them may be limited by name. An Engine says so itself.
const TO_RECONCILE: [Rule; 7] = [
    ("tablekeeper.dev", "engines", &["get", "list", "watch", "patch"]),
    ("tablekeeper.dev", "tables", &["get", "list", "watch", "patch"]),
    ("tablekeeper.dev", "alterjobs", &["get", "list", "watch", "patch", "create", "delete"]),
    ("tablekeeper.dev", "engines/status", &["patch"]),
    ("tablekeeper.dev", "tables/status", &["patch"]),
    ("tablekeeper.dev", "alterjobs/status", &["patch"]),
    ("events.k8s.io", "events", &["create"]),
];

/// The server prunes a field that its CRD lacks, and that could be a ledger or an intent.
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

fn missing_field(ours: &Value, installed: Option<&Value>) -> Option<String> {
    let Some(installed) = installed else { return Some(String::new()) };
    let mut fields = ours.get("properties").and_then(Value::as_object).into_iter().flatten();
    let theirs = |name: &String| installed.get("properties")?.get(name);
    let in_items = || missing_field(ours.get("items")?, installed.get("items"));
    fields
        .find_map(|(name, field)| Some(format!(".{name}{}", missing_field(field, theirs(name))?)))
        .or_else(in_items)
}

/// The uid of the one namespace that every cluster has and never deletes.
pub async fn cluster_id(client: &Client) -> Result<String, StatusMessage> {
    let namespaces = Api::<Namespace>::all(client.clone());
    let what = "read namespace kube-system, whose uid names this installation";
    let uid = call(what, namespaces.get_metadata("kube-system")).await?.metadata.uid;
    uid.ok_or_else(|| Reason::KubernetesError.because("namespace kube-system has no uid"))
}

/// `None` is every namespace.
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
    let (reviews, mut missing) = (Api::<SelfSubjectAccessReview>::all(client.clone()), Vec::new());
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
        let (params, review) =
            (PostParams::default(), SelfSubjectAccessReview { spec, ..Default::default() });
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
