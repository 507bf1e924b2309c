//! Values as they appear in the page. `html!` escapes whatever is not markup already.

use maud::{Markup, Render, html};

use crate::runs::Entry;
use crate::text::cut;

/// Somebody else's text, without the control characters that could disguise it.
pub struct Text<'a>(pub &'a str);

impl Render for Text<'_> {
    fn render_to(&self, page: &mut String) {
        self.0.lines().map(callbox::printable).collect::<Vec<_>>().join("\n").render_to(page);
    }
}

pub fn no_metrics() -> Markup {
    html! { p { "No epoch or evaluation has reported a metric." } }
}

/// A row of labelled figures.
pub fn facts(facts: &[(String, String)]) -> Markup {
    html! { dl { @for (label, value) in facts { (fact(label, value)) } } }
}

/// A section with some of a run's hyperparameters, or nothing if there are none.
pub fn hyperparameters(title: &str, entry: &Entry<'_>, is_shown: impl Fn(&str) -> bool) -> Markup {
    let names = entry.hyperparameters.keys().filter(|name| is_shown(name));
    let shown: Vec<_> =
        names.filter_map(|name| Some((name, entry.hyperparameter(name)?))).collect();
    html! {
        @if !shown.is_empty() {
            h2 { (title) }
            dl.small { @for (name, value) in shown { (fact(name, &cut(&value, 200))) } }
        }
    }
}

fn fact(label: &str, value: &str) -> Markup {
    html! { div { dt { (Text(label)) } dd { (Text(value)) } } }
}
