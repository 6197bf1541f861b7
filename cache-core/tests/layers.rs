//! Imports point one way: down the layers of `docs/architecture.md`, and in no circle within a
//! folder. No type is implemented all over a crate.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use syn::{Item, Type, UseTree, visit::Visit};

const CRATES: [&str; 4] = [
    "cache-core",
    "cache-macros",
    "cache-postgres",
    "cache-redis",
];
const MOST_FILES_FOR_A_TYPE: usize = 3;

/// A path from the crate's root.
type Route = Vec<String>;

/// One file, without its tests.
struct Module {
    route: Route,
    /// What it names in `use` items and in paths, other than to pass it on.
    imports: Vec<Route>,
    re_exports: Vec<Route>,
    implements: BTreeSet<String>,
}

impl Module {
    fn parse(route: Route, source: &str) -> Self {
        let mut module = Self {
            route,
            imports: Vec::new(),
            re_exports: Vec::new(),
            implements: BTreeSet::new(),
        };
        for item in &syn::parse_file(source).unwrap().items {
            match item {
                Item::Mod(inner) if inner.ident == "tests" => {}
                Item::Use(item) if !matches!(item.vis, syn::Visibility::Inherited) => {
                    let routes = module.routes(Vec::new(), &item.tree);
                    module.re_exports.extend(routes);
                }
                _ => module.visit_item(item),
            }
        }
        module
    }

    fn routes(&self, mut written: Route, tree: &UseTree) -> Vec<Route> {
        match tree {
            UseTree::Path(path) => {
                written.push(path.ident.to_string());
                return self.routes(written, &path.tree);
            }
            UseTree::Group(group) => {
                let of_item = |item| self.routes(written.clone(), item);
                return group.items.iter().flat_map(of_item).collect();
            }
            UseTree::Name(name) => written.push(name.ident.to_string()),
            UseTree::Rename(name) => written.push(name.ident.to_string()),
            UseTree::Glob(_) => {}
        }
        vec![self.resolve(written)]
    }

    /// A path into another crate ends up below this module, where it meets nothing.
    fn resolve(&self, written: Route) -> Route {
        let mut route = self.route.clone();
        for segment in written {
            match &*segment {
                "crate" => route.clear(),
                "super" => _ = route.pop(),
                "self" => {}
                _ => route.push(segment),
            }
        }
        route
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        let routes = self.routes(Vec::new(), &item.tree);
        self.imports.extend(routes);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let written: Route = path.segments.iter().map(|s| s.ident.to_string()).collect();
        if written.len() > 1 && ["crate", "super"].contains(&&*written[0]) {
            self.imports.push(self.resolve(written));
        }
        syn::visit::visit_path(self, path);
    }

    fn visit_item_impl(&mut self, item: &syn::ItemImpl) {
        if let (None, Type::Path(ty)) = (&item.trait_, &*item.self_ty) {
            let name = &ty.path.segments.last().unwrap().ident;
            self.implements.insert(name.to_string());
        }
        syn::visit::visit_item_impl(self, item);
    }
}

fn source_of(name: &str) -> PathBuf {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    workspace.join(name).join("src")
}

fn modules(folder: &Path, route: &Route) -> Vec<Module> {
    let mut found = Vec::new();
    for item in fs::read_dir(folder).unwrap() {
        let path = item.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        let mut route = route.clone();
        if !["mod", "lib"].contains(&name) {
            route.push(name.to_owned());
        }
        if name == "tests" {
            continue;
        } else if path.is_dir() {
            found.extend(modules(&path, &route));
        } else if path.extension().is_some_and(|ending| ending == "rs") {
            found.push(Module::parse(route, &fs::read_to_string(&path).unwrap()));
        }
    }
    found
}

/// The members of `folder` that are in a circle of imports, or lead to one. Its own file is "".
fn circle(folder: &Module, all: &[Module]) -> Vec<String> {
    let depth = folder.route.len();
    let inside = || {
        all.iter()
            .filter(|one| one.route.starts_with(&folder.route))
    };
    let member = |module: &Module| module.route.get(depth).cloned().unwrap_or_default();
    let members: BTreeSet<_> = inside().map(member).collect();
    let home_of = |name: &String| {
        let passed_on = (folder.re_exports.iter()).find(|route| route.last() == Some(name));
        match passed_on {
            _ if members.contains(name) => Some(name.clone()),
            Some(route) if route.starts_with(&folder.route) => Some(route[depth].clone()),
            Some(_) => None,
            None => Some(String::new()),
        }
    };
    let mut uses = BTreeMap::<_, BTreeSet<_>>::new();
    for module in inside() {
        let near = (module.imports.iter()).filter(|route| route.starts_with(&folder.route));
        let mut homes: BTreeSet<_> = near
            .filter_map(|route| home_of(route.get(depth)?))
            .collect();
        homes.remove(&member(module));
        uses.entry(member(module)).or_default().extend(homes);
    }
    let is_leaf = |uses: &BTreeMap<_, BTreeSet<_>>, name: &String| {
        uses[name].iter().all(|used| !uses.contains_key(used))
    };
    while let Some(leaf) = uses.keys().find(|name| is_leaf(&uses, name)).cloned() {
        uses.remove(&leaf);
    }
    uses.into_keys().collect()
}

#[test]
fn imports_point_down_the_layers() {
    let page = include_str!("../../docs/architecture.md");
    let table = page.split("\n## ").find(|part| part.starts_with("Layers"));
    let rows = table.unwrap().lines();
    let layers: Vec<_> = rows
        .filter_map(|row| row.strip_prefix("| `")?.split('`').next())
        .collect();
    let place = |route: &Route| layers.iter().position(|layer| *layer == route[0]);
    for module in modules(&source_of("cache-core"), &Vec::new()) {
        if module.route.is_empty() {
            continue;
        }
        let own = place(&module.route).expect("each module has its row");
        for import in module.imports.iter().chain(&module.re_exports) {
            let is_below = place(import).is_some_and(|other| other >= own);
            assert!(is_below, "{:?} imports {import:?}", module.route);
        }
    }
}

#[test]
fn no_folder_holds_a_circle() {
    let mut circles = Vec::new();
    for name in CRATES {
        let all = modules(&source_of(name), &Vec::new());
        for folder in &all {
            let members = circle(folder, &all);
            if !members.is_empty() {
                circles.push(format!("{name} {:?}: {members:?}", folder.route));
            }
        }
    }
    assert!(circles.is_empty(), "{circles:#?}");
}

#[test]
fn no_type_is_implemented_in_many_files() {
    let mut scattered = Vec::new();
    for name in CRATES {
        let mut files = BTreeMap::<_, Vec<_>>::new();
        for module in modules(&source_of(name), &Vec::new()) {
            for ty in module.implements {
                files.entry(ty).or_default().push(module.route.join("::"));
            }
        }
        // Method lookup tells a `Probe`'s impls apart, so each stands beside what it finds out.
        files.remove("Probe");
        files.retain(|_, files| files.len() > MOST_FILES_FOR_A_TYPE);
        scattered.extend(files);
    }
    assert!(scattered.is_empty(), "{scattered:#?}");
}

#[test]
fn a_circle_is_found_through_groups_paths_and_re_exports() {
    let module = |route: &[&str], source| {
        Module::parse(route.iter().map(|part| part.to_string()).collect(), source)
    };
    let all = [
        module(&["top"], "pub use c::C;"),
        module(&["top", "a"], "use super::{b::B, d};"),
        module(&["top", "b"], "fn f() { crate::top::C::new() }"),
        module(&["top", "c"], "use crate::{other, top::a::A};"),
        module(&["top", "d"], "use std::fmt;"),
    ];
    assert_eq!(circle(&all[0], &all), ["a", "b", "c"]);
}
