//! Reads a struct's fields and their attributes.

use syn::ext::IdentExt;
use syn::{Attribute, Data, DeriveInput, Expr, ExprLit, Ident, Lit, Type};

pub struct Field<'a> {
    pub ident: &'a Ident,
    pub name: String,
    pub ty: &'a Type,
    pub doc: String,
    pub default: Option<Expr>,
    pub role: Role,
}

pub enum Role {
    Value,
    Flatten,
    Skip,
}

pub fn fields(input: &DeriveInput) -> syn::Result<Vec<Field<'_>>> {
    let unsupported = || syn::Error::new_spanned(input, "expected a struct with named fields");
    let Data::Struct(data) = &input.data else {
        return Err(unsupported());
    };
    let mut fields = Vec::new();
    for field in &data.fields {
        let find = |name| field.attrs.iter().find(|attr| attr.path().is_ident(name));
        let ident = field.ident.as_ref().ok_or_else(unsupported)?;
        fields.push(Field {
            ident,
            name: ident.unraw().to_string(),
            ty: &field.ty,
            doc: doc(&field.attrs),
            default: find("default").map(Attribute::parse_args).transpose()?,
            role: match (find("flatten"), find("skip")) {
                (Some(_), _) => Role::Flatten,
                (_, Some(_)) => Role::Skip,
                _ => Role::Value,
            },
        });
    }
    Ok(fields)
}

/// The first paragraph of a doc comment, on one line.
pub fn doc(attrs: &[Attribute]) -> String {
    let docs = attrs.iter().filter(|attr| attr.path().is_ident("doc"));
    let lines = docs.filter_map(|attr| match &attr.meta.require_name_value().ok()?.value {
        Expr::Lit(ExprLit { lit: Lit::Str(line), .. }) => Some(line.value().trim().to_owned()),
        _ => None,
    });
    lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join(" ")
}
