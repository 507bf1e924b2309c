//! The macros of `callbox-plugin`, which documents them.

mod derive;
mod fields;

use proc_macro::TokenStream;
use quote::quote;
use syn::{DeriveInput, ImplItem, ItemImpl, parse_macro_input, parse_quote};

/// Exports an `impl Plugin` block as the crate's plugin, subscribed to the hooks that it defines.
#[proc_macro_attribute]
pub fn plugin(_: TokenStream, item: TokenStream) -> TokenStream {
    let mut block = parse_macro_input!(item as ItemImpl);
    let methods = block.items.iter().filter_map(|item| match item {
        ImplItem::Fn(method) => Some(method.sig.ident.to_string().replace('_', "-")),
        _ => None,
    });
    let methods: ImplItem = parse_quote! {
        const METHODS: &'static [&'static str] = &[#(#methods),*];
    };
    block.items.push(methods);
    let plugin = &block.self_ty;
    quote! {
        #block

        #[cfg(target_arch = "wasm32")]
        #[unsafe(no_mangle)]
        fn __callbox_plugin() -> ::std::boxed::Box<dyn ::callbox_plugin::private::Instance> {
            ::std::boxed::Box::new(::callbox_plugin::private::Driver::<#plugin>::default())
        }
    }
    .into()
}

/// Makes each field of a struct a setting, described by its doc comment.
///
/// `#[default(value)]` gives a default, and an `Option` defaults to `None`; other fields must be
/// given. `#[flatten]` takes in the fields of another `Settings`. `#[skip]` marks a field that
/// `configure` fills.
#[proc_macro_derive(Settings, attributes(default, flatten, skip))]
pub fn settings(item: TokenStream) -> TokenStream {
    expand(item, derive::settings)
}

/// Saves and restores each field of a struct under its name.
///
/// A field that the checkpoint lacks keeps its `Default`. `#[flatten]` takes in the fields of
/// another `State`. `#[skip]` marks a cache that need not survive.
#[proc_macro_derive(State, attributes(flatten, skip))]
pub fn state(item: TokenStream) -> TokenStream {
    expand(item, derive::state)
}

/// Lets an enum without fields be a setting or state, spelt as its variant in lower case.
#[proc_macro_derive(Choice)]
pub fn choice(item: TokenStream) -> TokenStream {
    expand(item, derive::choice)
}

fn expand(
    item: TokenStream,
    derive: fn(&DeriveInput) -> syn::Result<proc_macro2::TokenStream>,
) -> TokenStream {
    derive(&parse_macro_input!(item as DeriveInput))
        .unwrap_or_else(syn::Error::into_compile_error)
        .into()
}
