//! Reads a function's path from the type name of a closure in its body.

/// Where a function is declared.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub(super) struct Scope {
    /// The module, type or `<Type as Trait>`, without generic arguments.
    pub path: String,
    /// The generic arguments taken out of `path`, such as `<u8>`.
    pub arguments: String,
}

impl Scope {
    /// `closure` is a name such as `shop::Repo<u8>::get<i32>::{{closure}}`.
    pub fn of(closure: &str) -> Self {
        let function = without_lifetimes(closure.trim_end_matches("::{{closure}}"));
        let mut path = String::new();
        let mut arguments = String::new();
        let mut depth = 0_usize;
        let mut scope_ends = (0, 0);
        for (position, symbol) in function.char_indices() {
            let before = &function[..position];
            let after = &function[position + symbol.len_utf8()..];
            let is_quoted = before.ends_with('\'') && after.starts_with('\'');
            let follows_name = before.ends_with(|last: char| last.is_alphanumeric() || last == '_');
            if symbol == '<' && !is_quoted && (follows_name || depth > 0) {
                depth += 1;
            }
            if depth == 0 {
                if function[position..].starts_with("::") {
                    scope_ends = (path.len(), arguments.len());
                }
                path.push(symbol);
                continue;
            }
            arguments.push(symbol);
            if symbol == '>' && !is_quoted && !before.ends_with('-') {
                depth -= 1;
            }
        }
        path.truncate(scope_ends.0);
        arguments.truncate(scope_ends.1);
        Self { path, arguments }
    }

    pub fn is_trait_impl(&self) -> bool {
        self.path.contains(" as ") || self.path.contains(" for ")
    }
}

/// Only some compilers show lifetimes, and builds must agree on names.
pub(super) fn without_lifetimes(name: &str) -> String {
    name.replace("'_, ", "").replace("<'_>", "")
}

/// Whether the function around `closure` has type parameters of its own.
pub(super) fn is_generic(closure: &str) -> bool {
    closure.trim_end_matches("::{{closure}}").ends_with('>')
}

#[cfg(test)]
mod tests {
    use super::Scope;

    #[test]
    fn separates_the_path_from_its_generic_arguments() {
        let cases = [
            ("shop::get::{{closure}}::{{closure}}", "shop", ""),
            ("shop::get<a::B<u8>>::{{closure}}", "shop", ""),
            (
                "shop::outer::{{closure}}::get::{{closure}}",
                "shop::outer::{{closure}}",
                "",
            ),
            ("shop::Repo<u8>::get<i8>::{{closure}}", "shop::Repo", "<u8>"),
            (
                "<a::B<u8> as a::T<i8>>::get::{{closure}}",
                "<a::B as a::T>",
                "<u8><i8>",
            ),
            (
                "a::B<fn() -> u8>::get<fn() -> a::C>::{{closure}}",
                "a::B",
                "<fn() -> u8>",
            ),
            ("a::B<'_, '_>::get::{{closure}}", "a::B", ""),
            ("a::B<'_, a::C<'_>>::get::{{closure}}", "a::B", "<a::C>"),
            ("a::B<'>'>::get<'<'>::{{closure}}", "a::B", "<'>'>"),
            ("café::Größe<u8>::größe::{{closure}}", "café::Größe", "<u8>"),
        ];
        for (closure, path, arguments) in cases {
            let scope = Scope::of(closure);
            assert_eq!(
                (&*scope.path, &*scope.arguments),
                (path, arguments),
                "{closure}"
            );
        }
    }
}
