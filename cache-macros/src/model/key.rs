//! Which arguments and expressions make up the key.

use syn::{Expr, Ident, Pat, Result, Type, parse_quote_spanned};

use crate::{
    parse::{Argument, ExtraKey, Function, Options, Passing},
    syntax::{at, bare_type, borrows, crate_path, is_named, refuse, words, wrapped},
};

pub struct Key {
    pub parts: Vec<Part>,
}

pub struct Part {
    pub source: Source,
    /// The type as written; for a batch, that of one id.
    pub written: Type,
    /// The type as stored.
    pub owned: Type,
    /// What tags call it.
    pub names: Vec<Ident>,
    /// The pattern that binds `names`, if they are pieces of the part.
    pub pattern: Option<Pat>,
}

pub enum Source {
    /// The argument at this position.
    Argument(usize),
    /// Each id of the argument at this position.
    Batch(usize),
    Extra(Box<Expr>),
}

impl Key {
    pub fn new(function: &Function, options: &Options) -> Result<Self> {
        check_skips(function, options)?;
        let mut keyed = Vec::new();
        for (position, argument) in function.arguments.iter().enumerate() {
            if !is_skipped(argument, options)? {
                keyed.push((position, argument));
            }
        }
        let ids = match options.get("batch") {
            Some(batch) => Some(batch_part(keyed.pop(), &batch.name, options)?),
            None => None,
        };
        let arguments = keyed.into_iter().map(|(position, argument)| {
            Part::of_argument(Source::Argument(position), argument, &argument.ty, options)
        });
        let extras = options
            .key
            .iter()
            .map(|extra| Part::of_extra(extra, options));
        let parts = arguments.chain(extras).chain(ids.map(Ok));
        let key = Self {
            parts: parts.collect::<Result<_>>()?,
        };
        key.check_names()?;
        Ok(key)
    }

    /// Whether the argument at `position` is in the key.
    pub fn has_argument(&self, position: usize) -> bool {
        self.parts.iter().any(|part| {
            matches!(part.source, Source::Argument(at) | Source::Batch(at) if at == position)
        })
    }

    /// The position of the argument that lists a batch's ids.
    pub fn batch_argument(&self) -> Option<usize> {
        match self.parts.last()?.source {
            Source::Batch(position) => Some(position),
            _ => None,
        }
    }

    fn check_names(&self) -> Result<()> {
        let mut seen = Vec::new();
        for name in self.parts.iter().flat_map(|part| &part.names) {
            if seen.contains(&name) {
                let message = format!(
                    "`{name}` is a part of the key already; choose another name, \
                     or add `skip({name})` to replace the argument"
                );
                return refuse(name, message);
            }
            seen.push(name);
        }
        Ok(())
    }
}

impl Part {
    fn of_argument(
        source: Source,
        argument: &Argument,
        ty: &Type,
        options: &Options,
    ) -> Result<Self> {
        let names: Vec<_> = argument.bindings.iter().map(|b| b.ident.clone()).collect();
        let name = names.first().map_or("_".into(), Ident::to_string);
        let advice = format!(
            "add `skip({name})`, and if it affects the result, `key(part: Type = expression)`"
        );
        Ok(Self {
            source,
            written: ty.clone(),
            owned: owned(ty, &advice, options)?,
            names,
            pattern: argument
                .variable()
                .is_none()
                .then(|| argument.pattern.clone()),
        })
    }

    fn of_extra(extra: &ExtraKey, options: &Options) -> Result<Self> {
        Ok(Self {
            source: Source::Extra(Box::new(extra.value.clone())),
            written: extra.ty.clone(),
            owned: owned(&extra.ty, "use an owned type", options)?,
            names: vec![extra.name.clone()],
            pattern: None,
        })
    }
}

fn check_skips(function: &Function, options: &Options) -> Result<()> {
    for name in &options.skip {
        let matches = |argument: &Argument| {
            argument.binds(name) || (name == "_" && argument.bindings.is_empty())
        };
        if !function.arguments.iter().any(matches) && !function.absent.contains(name) {
            return refuse(name, format!("there is no argument `{name}` to skip"));
        }
    }
    Ok(())
}

fn is_skipped(argument: &Argument, options: &Options) -> Result<bool> {
    let is_listed = |name: &Ident| options.skip.contains(name);
    let names = || argument.bindings.iter().map(|binding| &binding.ident);
    if argument.is_receiver() {
        let in_key = |extra: &ExtraKey| words(&extra.value).contains("self");
        if names().any(is_listed) || options.key.iter().any(in_key) {
            return Ok(true);
        }
        let message = "say what `self` means for the key: `skip(self)` if every receiver gives \
                       the same result, or else `key(tenant: u32 = self.tenant)`";
        return refuse(names().next(), message);
    }
    if argument.bindings.is_empty() {
        return Ok(options.skip.iter().any(|name| name == "_"));
    }
    match (
        names().find(|name| is_listed(name)),
        names().find(|name| !is_listed(name)),
    ) {
        (Some(skipped), Some(other)) => {
            let message = format!(
                "`{other}` is in the same argument as the skipped `{skipped}`; skip it too, \
                 and if it affects the result, add `key({other}: Type = {other})`"
            );
            refuse(other, message)
        }
        (skipped, _) => Ok(skipped.is_some()),
    }
}

fn batch_part(last: Option<(usize, &Argument)>, option: &Ident, options: &Options) -> Result<Part> {
    const MESSAGE: &str = "with `batch`, the last argument that is not skipped lists the ids, \
                           as in `ids: &[u64]` or `ids: Vec<u64>`";
    let Some((position, argument)) = last else {
        return refuse(option, MESSAGE);
    };
    let id = match bare_type(&argument.ty) {
        Type::Reference(list) if list.mutability.is_none() => match bare_type(&list.elem) {
            Type::Slice(slice) => Some(&*slice.elem),
            list => wrapped(list, "Vec"),
        },
        list => wrapped(list, "Vec"),
    };
    if argument.variable().is_none() {
        return refuse(&argument.ty, MESSAGE);
    }
    match id {
        Some(id) if matches!(bare_type(id), Type::Reference(_)) => {
            refuse(id, "the ids of a batch must be owned, such as `String`")
        }
        Some(id) => Part::of_argument(Source::Batch(position), argument, id, options),
        None => refuse(&argument.ty, MESSAGE),
    }
}

/// The type under which a value of type `ty` is kept in a key.
fn owned(ty: &Type, advice: &str, options: &Options) -> Result<Type> {
    let unfit = |what| refuse(ty, format!("{what} can't be part of a key; {advice}"));
    let span = at(ty);
    let inner = |ty| owned(ty, advice, options);
    if let Some(optional) = wrapped(ty, "Option") {
        let optional = inner(optional)?;
        return Ok(parse_quote_spanned!(span=> ::core::option::Option<#optional>));
    }
    if let Some(target) = wrapped(ty, "Cow")
        && Passing::of(ty) == Passing::Cow
    {
        return owned(&parse_quote_spanned!(span=> &#target), advice, options);
    }
    let is_cow = |ty| matches!(Passing::of(ty), Passing::Cow | Passing::OptionalCow);
    match bare_type(ty) {
        Type::Reference(to) if to.mutability.is_some() => unfit("a `&mut` reference"),
        Type::Tuple(tuple) if tuple.elems.iter().any(is_cow) => unfit("a tuple that holds a `Cow`"),
        Type::Tuple(tuple) if !tuple.elems.is_empty() => {
            let parts = tuple.elems.iter().map(inner).collect::<Result<Vec<_>>>()?;
            Ok(parse_quote_spanned!(span=> (#(#parts,)*)))
        }
        _ if words(ty).contains("impl") => unfit("`impl Trait`"),
        _ if words(ty).contains("dyn") => unfit("a trait object"),
        _ if is_named(ty, "f32") || is_named(ty, "f64") => unfit("a float, which is not `Eq`,"),
        Type::Reference(to) => match bare_type(&to.elem) {
            target if is_named(target, "str") => {
                Ok(parse_quote_spanned!(span=> ::std::string::String))
            }
            target @ (Type::Reference(_) | Type::Tuple(_)) => inner(target),
            target if is_cow(target) => inner(target),
            target if borrows(target) => unfit("a type that holds references"),
            Type::Slice(slice) => {
                let item = inner(&slice.elem)?;
                Ok(parse_quote_spanned!(span=> ::std::vec::Vec<#item>))
            }
            target => {
                let target = inner(target)?;
                let krate = crate_path(&options.krate, span);
                Ok(parse_quote_spanned!(span=> #krate::__private::Owned<#target>))
            }
        },
        _ if borrows(ty) => unfit("a type that holds references"),
        _ => Ok(ty.clone()),
    }
}
