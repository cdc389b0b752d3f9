//! Emits a struct with its constructor, its JSON form and its bounds.

use proc_macro2::{Ident, Literal, TokenStream};
use quote::{ToTokens, format_ident, quote};
use whitewater_spec::model::{Bound, Enforcement, Field, Mint, Scalar, Struct, Type, TypeRef};
use whitewater_spec::naming;

use super::docs::{Docs, deprecated};
use super::types::{Types, refusing_bounds};
use super::{ident, number, option, serde_impls, validate_impl};

/// A struct that is about to be emitted.
pub(super) struct Object<'a> {
    types: &'a Types<'a>,
    name: Ident,
    pub(super) members: Vec<Member<'a>>,
    rest: Option<&'a TypeRef>,
    /// How many of the first members are parameters, and so not in the body.
    pub(super) outside_body: usize,
    /// Whether it is written as the value of its last member, and not as an object.
    pub(super) transparent: bool,
}

/// One field of an [`Object`].
pub(super) struct Member<'a> {
    pub(super) field: &'a Field,
    pub(super) ident: Ident,
    rust_name: String,
    boxed: bool,
}

impl<'a> Object<'a> {
    /// `holder` is the index of the named type that the struct is, or is a case of.
    pub(super) fn new(
        types: &'a Types<'a>,
        name: Ident,
        holder: Option<usize>,
        object: &'a Struct,
    ) -> Self {
        Self::of_fields(
            types,
            name,
            holder,
            object.fields.iter().collect(),
            object.rest.as_ref(),
        )
    }

    pub(super) fn of_fields(
        types: &'a Types<'a>,
        name: Ident,
        holder: Option<usize>,
        fields: Vec<&'a Field>,
        rest: Option<&'a TypeRef>,
    ) -> Self {
        let names = naming::field_names(fields.iter().copied(), rest.is_some());
        let members = fields
            .into_iter()
            .zip(names)
            .map(|(field, rust_name)| Member {
                field,
                ident: ident(&rust_name),
                rust_name,
                boxed: types.needs_box(holder, &field.ty),
            });
        Self {
            types,
            name,
            members: members.collect(),
            rest,
            outside_body: 0,
            transparent: false,
        }
    }

    pub(super) fn emit(&self, docs: impl ToTokens) -> TokenStream {
        let serialize = match self.members.last().filter(|_| self.transparent) {
            Some(Member { ident, .. }) => quote!(rt::Serialize::serialize(&self.#ident, to)),
            None => quote!(rt::object::serialize(self, to)),
        };
        let deserialize = quote!(rt::object::deserialize(from));
        let checks = self.checks();
        TokenStream::from_iter([
            self.definition(docs),
            self.constructor(),
            self.object_impl(),
            serde_impls(&self.name, &serialize, &deserialize),
            match checks.is_empty() {
                true => TokenStream::new(),
                false => validate_impl(&self.name, &quote!(#(#checks?;)* Ok(()))),
            },
        ])
    }

    fn definition(&self, docs: impl ToTokens) -> TokenStream {
        let name = &self.name;
        let fields = self.members.iter().map(|member| {
            let (docs, ident) = (member.docs(), &member.ident);
            let mut ty = self.types.rust(&member.field.ty);
            if member.boxed {
                ty = quote!(Box<#ty>);
            }
            if member.field.is_option() {
                ty = quote!(Option<#ty>);
            }
            if member.field.keep_null {
                ty = quote!(Option<#ty>);
            }
            let deprecated = deprecated(&member.field.deprecated);
            quote! { #docs #deprecated pub #ident: #ty, }
        });
        let rest = self.rest.map(|rest| {
            let docs = Docs::of("Every other key of the object.").untyped(&rest.prose);
            let ty = self.types.rust(&rest.ty);
            quote! { #docs pub rest: rt::BTreeMap<String, #ty>, }
        });
        quote! {
            #docs
            #[derive(Clone, Debug, PartialEq)]
            #[non_exhaustive]
            pub struct #name { #(#fields)* #rest }
        }
    }

    fn constructor(&self) -> TokenStream {
        let (mut arguments, mut values, mut setters) = (Vec::new(), Vec::new(), Vec::new());
        for member in &self.members {
            let Member { field, ident, .. } = member;
            let ty = self.types.rust(&field.ty);
            let primitive = self.types.is_primitive(&field.ty);
            let ty = if primitive {
                ty
            } else {
                quote!(impl Into<#ty>)
            };
            let take = |name: &Ident| {
                member.store(if primitive {
                    quote!(#name)
                } else {
                    quote!(#name.into())
                })
            };
            if field.is_argument() {
                arguments.push(quote!(#ident: #ty));
                let value = take(ident);
                values.push(if primitive {
                    value
                } else {
                    quote!(#ident: #value)
                });
                continue;
            }
            let initial = self.minted(member).unwrap_or_else(|| self.default(member));
            values.push(quote!(#ident: #initial));
            let stem = member.rust_name.trim_start_matches('_');
            let (setter, doc) = (
                format_ident!("with_{stem}"),
                format!(" Sets `{}`.", member.rust_name),
            );
            let (value, deprecated) =
                (take(&format_ident!("value")), deprecated(&field.deprecated));
            setters.push(quote! {
                #[doc = #doc]
                #[must_use]
                #deprecated
                pub fn #setter(mut self, value: #ty) -> Self { self.#ident = #value; self }
            });
            if field.keep_null {
                let (setter, doc) = (
                    format_ident!("clear_{stem}"),
                    format!(" Sets `{}` to null.", member.rust_name),
                );
                setters.push(quote! {
                    #[doc = #doc]
                    #[must_use]
                    #deprecated
                    pub fn #setter(mut self) -> Self { self.#ident = Some(None); self }
                });
            }
        }
        values.extend(self.rest.map(|_| quote!(rest: rt::BTreeMap::new())));
        let name = &self.name;
        let default = arguments.is_empty().then(|| {
            quote! { impl Default for #name { fn default() -> Self { Self::new() } } }
        });
        quote! {
            impl #name {
                #[doc = " Takes the fields that must be given."]
                pub fn new(#(#arguments),*) -> Self { Self { #(#values,)* } }
                #(#setters)*
            }
            #default
        }
    }

    fn minted(&self, member: &Member<'_>) -> Option<TokenStream> {
        Some(member.store(
            match (
                member.field.mint?,
                self.types.contract.resolve(&member.field.ty),
            ) {
                (Mint::Id, _) => quote!(rt::Uuid::new_v4()),
                (Mint::Now, Type::Scalar(Scalar::NanosString)) => quote!(rt::Timestamp::now()),
                (Mint::Now, _) => quote!(rt::Timestamp::now().into()),
            },
        ))
    }

    /// The value of a member whose key is absent.
    fn default(&self, member: &Member<'_>) -> TokenStream {
        let field = member.field;
        match field
            .default
            .as_ref()
            .filter(|value| !(value.is_null() && field.nullable))
        {
            Some(value) => member.store(self.types.default(&field.ty, value)),
            None => quote!(None),
        }
    }

    fn object_impl(&self) -> TokenStream {
        let name = &self.name;
        let wire_names = self.members.iter().map(|member| &member.field.name);
        let indices: Vec<_> = (0..self.members.len())
            .map(Literal::usize_unsuffixed)
            .collect();
        let empty_slots = indices.iter().map(|_| quote!(None,));
        // A slot is `None` while its key is absent, and holds the field's own `Option` if it is nullable.
        let values = self.members.iter().zip(&indices).map(|(member, index)| {
            let Member { field, ident, .. } = member;
            let wire_name = &field.name;
            if field.default.is_some() {
                let default = self.default(member);
                quote!(#ident: slots.#index.unwrap_or_else(|| #default))
            } else if !field.optional {
                quote!(#ident: fields.required(slots.#index, #wire_name)?)
            } else if field.nullable && !field.keep_null {
                quote!(#ident: slots.#index.flatten())
            } else {
                quote!(#ident: slots.#index)
            }
        });
        let writes = self.members[self.outside_body..].iter().map(Member::write);
        let [keeps_rest, new_rest, other, rest, write_rest] = match self.rest {
            Some(_) => [
                quote!(
                    const KEEPS_REST: bool = true;
                ),
                quote!(let mut rest = rt::BTreeMap::new();),
                quote!(fields.keep(&mut rest)),
                quote!(rest,),
                quote!(rt::object::write_rest(map, Self::FIELDS, &self.rest)),
            ],
            None => [
                quote!(),
                quote!(),
                quote!(fields.skip()),
                quote!(),
                quote!(Ok(())),
            ],
        };
        quote! {
            impl rt::object::Object for #name {
                const FIELDS: &[&str] = &[#(#wire_names),*];
                #keeps_rest
                fn read<'de, A: rt::MapAccess<'de>>(mut fields: rt::object::Fields<A>) -> Result<Self, A::Error> {
                    let mut slots = (#(#empty_slots)*);
                    #new_rest
                    while let Some(index) = fields.next_key()? {
                        match index {
                            #(#indices => fields.read(&mut slots.#indices),)*
                            _ => #other,
                        }?;
                    }
                    Ok(Self { #(#values,)* #rest })
                }
                fn write<M: rt::SerializeMap>(&self, map: &mut M) -> Result<(), M::Error> {
                    #(#writes)*
                    #write_rest
                }
            }
        }
    }

    /// One expression for each thing that the server would refuse the struct for.
    pub(super) fn checks(&self) -> Vec<TokenStream> {
        let mut checks = Vec::new();
        for Member { field, ident, .. } in &self.members {
            let wire_name = &field.name;
            if let Some(bounds) = refusing_bounds(field) {
                let literal = |bound: &Bound| match self.types.contract.resolve(&field.ty) {
                    Type::Scalar(scalar) if scalar.is_float() => {
                        Literal::f64_unsuffixed(bound.value as f64)
                    }
                    _ => number(bound.value),
                };
                let [min, max] =
                    [&bounds.min, &bounds.max].map(|bound| option(bound.as_ref().map(literal)));
                checks.push(quote!(rt::validate::bounds(#wire_name, &self.#ident, #min, #max)));
            }
            if self.types.is_checked(&field.ty) {
                checks.push(quote!(rt::validate::nested(#wire_name, &self.#ident)));
            }
        }
        if self
            .rest
            .is_some_and(|rest| self.types.is_checked(&rest.ty))
        {
            checks.push(quote!(rt::validate::nested("rest", &self.rest)));
        }
        checks
    }
}

impl Member<'_> {
    /// Wraps a value of the field's type as the struct holds it.
    fn store(&self, mut value: TokenStream) -> TokenStream {
        if self.boxed {
            value = quote!(Box::new(#value));
        }
        if self.field.is_option() {
            value = quote!(Some(#value));
        }
        if self.field.keep_null {
            value = quote!(Some(#value));
        }
        value
    }

    /// The statement that adds the member to `map`.
    fn write(&self) -> TokenStream {
        let (name, ident) = (&self.field.name, &self.ident);
        let needs_escapes = name.contains(|c| matches!(c, ..' ' | '"' | '\\'));
        let may_be_absent = self.field.optional && self.field.default.is_none();
        match (needs_escapes, may_be_absent) {
            (false, false) => quote!(rt::object::write(map, #name, &self.#ident)?;),
            (false, true) => quote!(rt::object::write_some(map, #name, &self.#ident)?;),
            (true, false) => quote!(map.serialize_entry(#name, &self.#ident)?;),
            (true, true) => {
                quote!(if let Some(value) = &self.#ident { map.serialize_entry(#name, value)?; })
            }
        }
    }

    fn docs(&self) -> Docs {
        let field = self.field;
        let mut facts = Vec::new();
        if self.rust_name != field.name {
            facts.push(format!("Its name on the wire is `{}`.", field.name));
        }
        facts.extend(
            field
                .default
                .iter()
                .map(|value| format!("The default is `{value}`.")),
        );
        if field.keep_null {
            facts.push("`None` is absence, and `Some(None)` is null.".into());
        }
        facts.extend(field.mint.map(|mint| match mint {
            Mint::Id => "The constructor gives it a fresh id.".to_owned(),
            Mint::Now => "The constructor sets it to the current time.".to_owned(),
        }));
        if let Some(bounds) = &field.bounds {
            let ends = [("at least", &bounds.min), ("at most", &bounds.max)].into_iter();
            let ends: Vec<_> = ends
                .filter_map(|(end, bound)| Some(format!("{end} {}", bound.as_ref()?.value)))
                .collect();
            let server = match bounds.server {
                Enforcement::Clamps => "clamps it to",
                Enforcement::Refuses => "requires",
            };
            facts.push(format!("The server {server} {}.", ends.join(" and ")));
        }
        let docs = Docs::new(&field.doc, "field", &field.name).and(&facts.join(" "));
        docs.untyped(&field.prose)
            .older_servers(&field.older_servers)
    }
}
