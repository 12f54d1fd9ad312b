//! Rules for the shape of the source, which the compiler does not enforce.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use syn::{Item, UseTree, Visibility, visit::Visit};
use walkdir::WalkDir;

/// A path from the crate's root, such as `engine::fluss`.
type Name = Vec<String>;

/// What one file refers to, outside its tests.
#[derive(Default)]
struct Module {
    /// Each name that it passes on with `pub use`, and the path that it comes from.
    exports: BTreeMap<String, Name>,
    /// Its imports, and the paths in its code, as they are written.
    mentions: Vec<Name>,
    is_async: bool,
}

fn leaves(tree: &UseTree, mut path: Name, found: &mut Vec<Name>) {
    match tree {
        UseTree::Path(it) => {
            path.push(it.ident.to_string());
            leaves(&it.tree, path, found);
        }
        UseTree::Group(group) => group.items.iter().for_each(|it| leaves(it, path.clone(), found)),
        UseTree::Name(syn::UseName { ident }) | UseTree::Rename(syn::UseRename { ident, .. }) => {
            found.push([path, vec![ident.to_string()]].concat());
        }
        UseTree::Glob(_) => found.push(path),
    }
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        match item {
            Item::Mod(module) if module.ident == "tests" => {}
            Item::Use(import) if matches!(import.vis, Visibility::Inherited) => {
                leaves(&import.tree, Vec::new(), &mut self.mentions)
            }
            Item::Use(export) => {
                let mut paths = Vec::new();
                leaves(&export.tree, Vec::new(), &mut paths);
                self.exports.extend(paths.into_iter().map(|it| (it.last().unwrap().clone(), it)));
            }
            _ => syn::visit::visit_item(self, item),
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.mentions.push(path.segments.iter().map(|it| it.ident.to_string()).collect());
        }
        syn::visit::visit_path(self, path);
    }

    fn visit_signature(&mut self, signature: &syn::Signature) {
        self.is_async |= signature.asyncness.is_some();
        syn::visit::visit_signature(self, signature);
    }

    fn visit_visibility(&mut self, _: &Visibility) {}
}

fn modules() -> BTreeMap<Name, Module> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut modules = BTreeMap::new();
    for file in
        WalkDir::new(&root).into_iter().map(|it| it.unwrap().into_path()).filter(|it| it.is_file())
    {
        let relative = file.strip_prefix(&root).unwrap().with_extension("");
        let mut name: Name = relative.iter().map(|part| part.to_str().unwrap().into()).collect();
        name.pop_if(|last| last == "mod" || last == "lib");
        if !name.last().is_some_and(|last| ["tests", "fixtures", "main"].contains(&&**last)) {
            let mut module = Module::default();
            module.visit_file(&syn::parse_file(&fs::read_to_string(&file).unwrap()).unwrap());
            modules.insert(name, module);
        }
    }
    modules
}

/// The module that defines what `path` names, as seen from the module `from`.
fn resolve(modules: &BTreeMap<Name, Module>, from: &Name, path: &[String]) -> Name {
    let mut at = from.clone();
    for (index, segment) in path.iter().enumerate() {
        let child = [at.clone(), vec![segment.clone()]].concat();
        let is_last = index + 1 == path.len();
        match (segment.as_str(), modules[&at].exports.get(segment)) {
            ("crate", _) => at.clear(),
            ("super", _) => _ = at.pop(),
            ("self", _) => {}
            (_, Some(source)) if is_last || !modules.contains_key(&child) => {
                return resolve(modules, &at, source);
            }
            _ if modules.contains_key(&child) => at = child,
            _ => break,
        }
    }
    at
}

/// For each module, the other modules whose items it uses.
fn imports(modules: &BTreeMap<Name, Module>) -> BTreeMap<Name, BTreeSet<Name>> {
    let used_by = |(name, module): (&Name, &Module)| {
        // A path that begins with an imported module goes on from where that import leads.
        let expanded = |path: &Name| {
            let is_its_import = |import: &&Name| {
                import.iter().rfind(|it| *it != "self") == path.first() && *import != path
            };
            module
                .mentions
                .iter()
                .find(is_its_import)
                .map_or(path.clone(), |import| [import, &path[1..]].concat())
        };
        let used = module.mentions.iter().map(|path| resolve(modules, name, &expanded(path)));
        (name.clone(), used.filter(|it| it != name).collect())
    };
    modules.iter().map(used_by).collect()
}

fn circle(imports: &BTreeMap<Name, BTreeSet<Name>>) -> Option<Vec<String>> {
    let mut left = imports.clone();
    while let Some(leaf) = left
        .iter()
        .find(|(_, used)| used.iter().all(|it| !left.contains_key(it)))
        .map(|(name, _)| name.clone())
    {
        left.remove(&leaf);
    }
    let mut walk = vec![left.keys().next()?];
    loop {
        let next = left[*walk.last().unwrap()].iter().find(|it| left.contains_key(*it)).unwrap();
        if let Some(start) = walk.iter().position(|it| *it == next) {
            return Some(walk[start..].iter().map(|name| name.join("::")).collect());
        }
        walk.push(next);
    }
}

fn name(text: &str) -> Name {
    text.split("::").map(String::from).collect()
}

#[test]
fn no_module_imports_another_in_a_circle() {
    let mut imports = imports(&modules());
    assert_eq!(circle(&imports), None);

    // The check sees through re-exports, and so would find this one.
    assert!(imports[&name("controller::context")].contains(&name("controller::runtime::store")));
    imports
        .get_mut(&name("controller::runtime::store"))
        .unwrap()
        .insert(name("controller::context"));
    assert!(circle(&imports).is_some());
}

#[test]
fn the_runtime_imports_no_reconciler_and_neither_engine_imports_the_other() {
    let imports = imports(&modules());
    for (inside, outside) in [
        ("controller::runtime", "controller"),
        ("controller::runtime", "engine"),
        ("engine::fluss", "engine::doris"),
        ("engine::doris", "engine::fluss"),
        ("engine", "controller"),
    ] {
        let (inside, outside) = (name(inside), name(outside));
        for (module, used) in imports.iter().filter(|(module, _)| module.starts_with(&inside)) {
            let foreign =
                used.iter().find(|it| it.starts_with(&outside) && !it.starts_with(&inside));
            assert_eq!(foreign, None, "{module:?}");
        }
    }
}

#[test]
fn plans_rules_and_dialects_do_no_io() {
    for (name, module) in modules() {
        let is_pure =
            name.iter().any(|part| ["plan", "schema", "rules", "dialect"].contains(&&**part))
                && name[0] != "cli";
        assert!(!(is_pure && module.is_async), "{name:?} has an async function");
    }
}
