//! The code behind each derive.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Data, DeriveInput, Expr, ExprLit, Lit};

use crate::fields::{Field, Role, doc, fields};

pub fn settings(input: &DeriveInput) -> syn::Result<TokenStream> {
    let (mut declarations, mut reads) = (Vec::new(), Vec::new());
    for Field { ident, name, ty, doc, default, role } in fields(input)? {
        let default = match default {
            Some(text @ Expr::Lit(ExprLit { lit: Lit::Str(_), .. })) => quote!(Some(#text.into())),
            Some(value) => quote!(Some(#value)),
            None => quote!(<#ty as sdk::Data>::absent()),
        };
        reads.push(match role {
            Role::Value => {
                declarations.push(quote!(sdk::private::declare::<#ty>(#name, #default, #doc);));
                quote!(#ident: sdk::private::setting::<#ty>(#name, #default)?)
            }
            Role::Flatten => {
                declarations.push(quote!(<#ty as sdk::Settings>::declare();));
                quote!(#ident: <#ty as sdk::Settings>::read()?)
            }
            Role::Skip => quote!(#ident: Default::default()),
        });
    }
    let (name, about) = (&input.ident, doc(&input.attrs));
    Ok(scoped(quote! {
        impl sdk::Settings for #name {
            const ABOUT: &'static str = #about;

            fn declare() {
                #(#declarations)*
            }

            fn read() -> sdk::Result<Self> {
                Ok(Self { #(#reads),* })
            }
        }
    }))
}

pub fn state(input: &DeriveInput) -> syn::Result<TokenStream> {
    let (mut saves, mut loads) = (Vec::new(), Vec::new());
    for Field { ident, name, role, .. } in fields(input)? {
        match role {
            Role::Value => {
                saves
                    .push(quote!(entries.push((#name.into(), sdk::Data::to_value(&self.#ident)));));
                loads.push(quote!(sdk::private::load(&mut self.#ident, #name, entries)?;));
            }
            Role::Flatten => {
                saves.push(quote!(sdk::State::save(&self.#ident, entries);));
                loads.push(quote!(sdk::State::load(&mut self.#ident, entries)?;));
            }
            Role::Skip => {}
        }
    }
    let name = &input.ident;
    Ok(scoped(quote! {
        impl sdk::State for #name {
            fn save(&self, entries: &mut Vec<(String, sdk::Value)>) {
                #(#saves)*
            }

            fn load(&mut self, entries: &[(String, sdk::Value)]) -> sdk::Result {
                #(#loads)*
                Ok(())
            }
        }

        impl sdk::Data for #name {
            fn expects() -> String {
                "a table".into()
            }

            fn to_value(&self) -> sdk::Value {
                let mut entries = Vec::new();
                sdk::State::save(self, &mut entries);
                sdk::Value::Map(entries)
            }

            fn from_value(value: &sdk::Value) -> Option<Self> {
                let sdk::Value::Map(entries) = value else { return None };
                let mut state = Self::default();
                sdk::State::load(&mut state, entries).ok().map(|()| state)
            }
        }
    }))
}

pub fn choice(input: &DeriveInput) -> syn::Result<TokenStream> {
    let Data::Enum(data) = &input.data else {
        return Err(syn::Error::new_spanned(input, "expected an enum"));
    };
    let variants: Vec<_> = data.variants.iter().map(|variant| &variant.ident).collect();
    let words: Vec<_> = variants.iter().map(|ident| ident.to_string().to_lowercase()).collect();
    let expects = format!("one of \"{}\"", words.join("\", \""));
    let name = &input.ident;
    Ok(scoped(quote! {
        impl sdk::Data for #name {
            fn expects() -> String {
                #expects.into()
            }

            fn to_value(&self) -> sdk::Value {
                match self { #(Self::#variants => #words),* }.into()
            }

            fn from_value(value: &sdk::Value) -> Option<Self> {
                match value {
                    #(sdk::Value::Text(word) if word == #words => Some(Self::#variants),)*
                    _ => None,
                }
            }
        }
    }))
}

fn scoped(items: TokenStream) -> TokenStream {
    quote! {
        const _: () = {
            use ::callbox_plugin as sdk;
            #items
        };
    }
}
