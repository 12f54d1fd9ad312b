//! The example with three environments, built by the real kustomize and applied.

use serde_json::Value;
use testbed::DATABASE;

use crate::{doris::Warehouse, scene::path};

#[test]
fn each_overlay_keeps_the_bases_parts_in_their_order_and_adds_its_own() {
    let warehouse = Warehouse::new();
    warehouse.apply("Engine", "warehouse", &warehouse.engine.get()["spec"]);
    for (environment, columns, partitions, indexes) in [
        ("development", "region id note", "eu", ""),
        ("staging", "region id note coupon", "eu", ""),
        ("production", "region id note", "eu us", "by_note"),
    ] {
        let built = warehouse
            .kubernetes()
            .kubectl(&["kustomize", &path(&format!("manifests/overlays/{environment}"))]);
        let mut table: Value = serde_yaml::from_str(&built).unwrap();
        assert_eq!(table["metadata"]["namespace"], format!("shop-{environment}"));
        table["spec"]["name"] = environment.into();
        assert!(!warehouse.apply("Table", environment, &table["spec"]).wait_ready().is("Drifted"));
        let listed = |statement: &str, cell| {
            warehouse.cells(&format!("{statement} {DATABASE}.{environment}"), cell)
        };
        let mut made = listed("SHOW PARTITIONS FROM", "PartitionName");
        made.sort();
        assert_eq!(listed("DESC", "Field").join(" "), columns);
        assert_eq!(
            [made.join(" "), listed("SHOW INDEX FROM", "Key_name").join(" ")],
            [partitions, indexes]
        );
    }
}
