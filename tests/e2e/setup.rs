//! What is missing at the start is said once, and waited for.

use std::fs;

use testbed::{RELEASE, TestEnv};

use crate::scene::{PRODUCT, path};

#[test]
fn a_missing_crd_or_permission_is_named_until_it_is_there() {
    let mut bed = TestEnv::lease(PRODUCT);
    bed.install(&["namespaces={default}"]);
    bed.kubernetes().kubectl(&["delete", "crd", "tables.tablekeeper.dev"]);
    bed.kubernetes().kubectl(&["delete", "rolebinding", &format!("{RELEASE}:{RELEASE}:resources")]);
    let mut operator = bed.launch_operator(&[]);
    operator.wait_saying("CRD tables.tablekeeper.dev is not installed");
    assert_eq!(["/healthz", "/readyz"].map(|route| operator.get(route).unwrap().0), [200, 503]);

    bed.kubernetes().kubectl(&["apply", "--server-side", "-f", &path("crds")]);
    operator.wait_saying("it needs permission to get engines, list engines");
    assert_eq!(fs::read_to_string(bed.operator_log()).unwrap().lines().count(), 2);
    bed.install(&["namespaces={default}"]);
    operator.wait_saying("ok");
}

#[test]
#[ignore = "`cargo slow` runs it"]
fn a_namespace_without_permission_holds_up_no_other_and_is_taken_up_later() {
    let mut bed = TestEnv::lease(PRODUCT);
    bed.install(&["namespaces={default}"]);
    let operator = bed.another_operator(&["--namespace=team-a"]);
    assert!(fs::read_to_string(bed.operator_log()).unwrap().contains("in namespace team-a"));
    bed.install(&["namespaces={default,team-a}"]);
    assert!(operator.exit().success());
}
