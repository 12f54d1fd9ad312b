//! `validate` finds in a file what the real kubectl finds, or refuses the file.

use std::collections::BTreeSet;

use fastrand::Rng;
use serde_json::{Value, json};
use testbed::TestEnv;

use super::{Shell, manifest};
use crate::scene::PRODUCT;

/// Each Table has a column whose type is its mark. No engine has such a type, so `validate` names
/// the mark of every Table that it has read, as it has read it.
fn table(rng: &mut Rng, number: usize) -> Value {
    let column = json!({"name": "c", "type": format!("mark{number}x{}", rng.u8(..))});
    let spec = json!({"engineRef": {"name": "e"}, "database": "d", "columns": [column]});
    manifest("Table", &format!("t{number}"), spec)
}

fn list(rng: &mut Rng, mut items: Vec<Value>) -> Value {
    let ours = "tablekeeper.dev/v1alpha1";
    match rng.u8(..8) {
        0 => json!(items),
        1 => json!({"items": items}),
        2 => json!({"apiVersion": "v1", "kind": "Bundle", "items": items}),
        3..6 => {
            for item in items.iter_mut().filter(|item| item["kind"] == "Table") {
                json_patch::merge(item, &json!({"apiVersion": null, "kind": null}));
            }
            json!({"apiVersion": ours, "kind": "TableList", "items": items})
        }
        _ => json!({"apiVersion": "v1", "kind": "List", "items": items}),
    }
}

fn file(rng: &mut Rng) -> String {
    const USUAL: [&str; 3] = ["\n---\n", "\n--- # next\n", "\n...\n---\n"];
    const ODD: [&str; 10] = [
        "",
        "\n",
        "\n\n",
        "\n--- ",
        "\n----\n",
        "\n...\n",
        "\r---\r",
        "\n\u{feff}---\n",
        "\n---\n\u{feff}",
        "\u{85}---\u{85}",
    ];
    let is_all_json = rng.u8(..3) == 0;
    let mut text =
        String::from(["", "", "", "---\n", "\u{feff}", "# note\n", "\n "][rng.usize(..7)]);
    for document in 0..rng.usize(1..4) {
        if document > 0 {
            let is_odd = rng.u8(..4) == 0;
            text += match (is_all_json, is_odd) {
                (true, false) => ODD[rng.usize(..3)],
                (false, false) => USUAL[rng.usize(..USUAL.len())],
                (_, true) => ODD[rng.usize(..ODD.len())],
            };
        }
        let mut value = table(rng, document * 10);
        for depth in 1..[1, 1, 1, 1, 2, 2, 2, 3][rng.usize(..8)] {
            let items = vec![value, table(rng, document * 10 + depth)];
            value = list(rng, items);
        }
        text += &match rng.u8(if is_all_json { 0..2 } else { 0..6 }) {
            0 => value.to_string(),
            1 => serde_json::to_string_pretty(&value).unwrap(),
            _ => serde_yaml::to_string(&value).unwrap().trim_end().into(),
        };
    }
    if rng.u8(..4) == 0 { text.replace('\n', "\r\n") } else { text }
}

fn marks(text: &str) -> BTreeSet<String> {
    regex::Regex::new(r"mark\d+x\d+")
        .unwrap()
        .find_iter(text)
        .map(|it| it.as_str().into())
        .collect()
}

#[test]
#[ignore = "`cargo slow` runs it"]
fn random_files_are_read_as_kubectl_reads_them_or_refused() {
    let (bed, shell) = (TestEnv::lease(PRODUCT), Shell::new());
    let path = shell.folder.join("a.yaml").display().to_string();
    let (mut read_alike, mut failures) = (0, Vec::new());
    let count: u64 = 120 * std::env::var("FUZZ").map_or(1, |times| times.parse().unwrap());
    for seed in 0..count {
        let text = file(&mut Rng::with_seed(seed));
        shell.write("a.yaml", &text);
        let ours = shell.run("validate --dialect fluss -f a.yaml -o json");
        let is_of_a_mark =
            |problem: &Value| problem["problem"].as_str().unwrap().contains("has no type");
        if ours.code == 2 || !ours.json()["problems"].as_array().unwrap().iter().all(is_of_a_mark) {
            continue;
        }
        match bed.kubernetes().try_kubectl(&["create", "--dry-run=server", "-o=json", "-f", &path])
        {
            Ok(sent) if marks(&sent) == marks(&ours.out) => read_alike += 1,
            theirs => failures.push(format!(
                "{text:?}\n  we: {:?}\n  kubectl: {:?}",
                marks(&ours.out),
                theirs.map(|it| marks(&it)).map_err(|why| why.lines().last().map(String::from))
            )),
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert!(read_alike > count / 4, "only {read_alike} files were read");
    println!("{read_alike} of {count} files were read alike, and the rest refused");
}
