//! Finds out which resource the derive is about.

use darling::FromAttributes;
use proc_macro2::Span;
use quote::format_ident;
use syn::{Data, DeriveInput, Error, Field, Fields, Ident, Path, Result, Type, parse_quote};

use crate::attr::Attrs;

/// The item under the derive, with its keys.
pub(crate) struct Input<'a> {
    pub(crate) item: &'a DeriveInput,
    pub(crate) attrs: Attrs,
    pub(crate) placement: Placement<'a>,
}

pub(crate) enum Placement<'a> {
    /// Beside `CustomResource`, which generates the struct `root`.
    Spec { root: Ident, kind: Ident, has_status: bool },
    /// On the resource itself.
    Resource { status: Option<&'a Field> },
    /// On a stand-in for a type from another crate.
    Marker { resource: Box<Type> },
}

/// What we need of `#[kube(..)]`.
#[derive(FromAttributes)]
#[darling(attributes(kube), allow_unknown_fields)]
struct Kube {
    kind: String,
    root: Option<Ident>,
    status: Option<Path>,
}

impl<'a> Input<'a> {
    /// `None` if `#[kube(..)]` is broken, which is kube's to report.
    pub(crate) fn new(item: &'a DeriveInput, attrs: Attrs) -> Result<Option<Self>> {
        if !item.generics.params.is_empty() {
            let message = "a controller runs one concrete kind; remove the generic parameters, or derive on a \
                           marker with `#[reconciler(resource = Type<..>, ..)]`";
            return Err(Error::new_spanned(&item.generics, message));
        }
        let placement = if item.attrs.iter().any(|attribute| attribute.path().is_ident("kube")) {
            spec_placement(item)
        } else {
            Some(struct_placement(item, &attrs)?)
        };
        Ok(placement.map(|placement| Self { item, attrs, placement }))
    }

    /// The type that gets `controller`.
    pub(crate) fn implementor(&self) -> &Ident {
        match &self.placement {
            Placement::Spec { root, .. } => root,
            Placement::Resource { .. } | Placement::Marker { .. } => &self.item.ident,
        }
    }

    pub(crate) fn resource(&self) -> Type {
        let implementor = self.implementor();
        match &self.placement {
            Placement::Marker { resource } => (**resource).clone(),
            Placement::Spec { .. } | Placement::Resource { .. } => parse_quote!(#implementor),
        }
    }

    pub(crate) fn condition_enum(&self) -> Ident {
        let kind = match &self.placement {
            Placement::Spec { kind, .. } => kind,
            Placement::Resource { .. } | Placement::Marker { .. } => &self.item.ident,
        };
        let default = || format_ident!("{kind}Condition", span = Span::call_site());
        self.attrs.condition_enum.clone().unwrap_or_else(default)
    }

    pub(crate) fn happy(&self) -> Ident {
        self.attrs.happy.clone().unwrap_or_else(|| format_ident!("Ready"))
    }
}

fn spec_placement(item: &DeriveInput) -> Option<Placement<'_>> {
    let kube = Kube::from_attributes(&item.attrs).ok()?;
    let kind = syn::parse_str::<Ident>(&kube.kind).ok().or_else(|| kube.root.clone())?;
    let root = kube.root.unwrap_or_else(|| kind.clone());
    Some(Placement::Spec { root, kind, has_status: kube.status.is_some() })
}

fn struct_placement<'a>(item: &'a DeriveInput, attrs: &Attrs) -> Result<Placement<'a>> {
    const NO_STRUCT: &str = "`GenReconciler` goes on a struct: a spec with `#[derive(CustomResource)]`, a \
                             resource, or a marker with `#[reconciler(resource = Type, ..)]`";
    const NO_RESOURCE: &str = "this struct is no resource; name the one it stands for, as in \
                               `#[reconciler(resource = Deployment, no_finalizer)]`";
    let fields = match &item.data {
        Data::Struct(data) => &data.fields,
        Data::Enum(data) => return Err(Error::new(data.enum_token.span, NO_STRUCT)),
        Data::Union(data) => return Err(Error::new(data.union_token.span, NO_STRUCT)),
    };
    match &attrs.resource {
        Some(resource) => Ok(Placement::Marker { resource: Box::new(resource.clone()) }),
        None if Fields::is_empty(fields) => Err(Error::new(item.ident.span(), NO_RESOURCE)),
        None => {
            let status =
                fields.iter().find(|field| field.ident.as_ref().is_some_and(|name| name == "status"));
            Ok(Placement::Resource { status })
        }
    }
}
