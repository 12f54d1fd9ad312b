//! Makes sure that an approval is used only once. The same loss a second time gets another digest,
//! and so needs a new approval.

use super::digest::digest;
use crate::{
    api::{Table, TableStatus, annotation},
    schema::Past,
};

/// Returns the digest that a person must approve, given the digest of the loss. It skips each
/// digest that has been used, unless it was `job` itself that used it.
pub fn unspent(loss: String, past: &Past, job: Option<&str>) -> String {
    let is_this_job = |user: Option<&str>| job.is_some() && user == job;
    let is_spent = |asked: &String| {
        past.spent.iter().any(|spent| spent.digest == *asked && !is_this_job(spent.job.as_deref()))
    };
    let mut asked = match &past.successor {
        Some(uid) => digest(&format!("{loss} for {uid}")),
        None => loss,
    };
    while is_spent(&asked) {
        asked = digest(&format!("again {asked}"));
    }
    asked
}

/// Marks as used the approvals that a Table with nothing to change does not need, so that none of
/// them can approve a later loss. These are the digests that were `asked` for, and one that the
/// Table was created or edited with. An approval that was added without an edit stays valid, since
/// the edit that it is for may follow.
pub fn lapse(table: &mut Table, stored: &TableStatus, asked: &[String]) {
    let is_edited = Some(stored.observed_generation) != table.metadata.generation;
    let given = table.annotation(annotation::APPROVE).map(String::from);
    let past = &mut table.status.get_or_insert_default().past;
    for digest in asked.iter().chain(&stored.digest) {
        past.spend(digest, None);
    }
    if let Some(given) = given
        && (is_edited || stored.origin.is_unknown())
    {
        past.spend(&given, None);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::plan::fixtures::{merged, resource};

    #[test]
    fn each_repeat_of_a_loss_has_a_digest_of_its_own() {
        let mut past = Past::default();
        let mut asked = Vec::new();
        for job in ["a", "b", "c"] {
            let digest = unspent("d1".into(), &past, Some(job));
            assert!(!asked.contains(&digest));
            past.spend(&digest, Some(job));
            assert_eq!(unspent("d1".into(), &past, Some(job)), digest);
            asked.push(digest);
        }
        assert_eq!(asked[0], "d1");
    }

    #[test]
    fn only_an_approval_that_came_by_itself_outlasts_a_table_at_rest() {
        let lapses = |changes| {
            let status = json!({"observedGeneration": 2, "origin": {"clusterId": 1}});
            let metadata = json!({"annotations": {annotation::APPROVE: "d1"}});
            let mut table =
                resource(&json!({"metadata": metadata, "status": merged(status, &changes)}));
            let stored = table.status.clone().unwrap();
            lapse(&mut table, &stored, &[]);
            unspent("d1".into(), &table.status.unwrap().past, None) != "d1"
        };
        assert!(!lapses(json!({})) && !lapses(json!({"digest": "d2"})));
        assert!(lapses(json!({"observedGeneration": 1})) && lapses(json!({"origin": null})));
        assert!(lapses(json!({"digest": "d1"})));
    }
}
