//! The parameters that a function has under each outcome of their `#[cfg]`s.

use proc_macro2::TokenStream;
use quote::quote;

use super::plan::Plan;
use crate::function::Parameter;

/// One way in which the parameters' `#[cfg]`s can turn out. The handle's type lists parameters in a tuple,
/// where no `#[cfg]` can stand, so it is written once for each way.
#[derive(Clone, Default)]
pub struct Configuration {
    /// Each condition, and whether it holds.
    conditions: Vec<(TokenStream, bool)>,
}

impl Configuration {
    pub fn all(plan: &Plan) -> Vec<Self> {
        let mut all = vec![Self::default()];
        for condition in plan.function.parameters.iter().flat_map(conditions) {
            if all[0].outcome(&condition).is_some() {
                continue;
            }
            let with = |known: &Self, holds| Self {
                conditions: [&known.conditions[..], &[(condition.clone(), holds)]].concat(),
            };
            all = all.iter().flat_map(|known| [with(known, true), with(known, false)]).collect();
        }
        all
    }

    fn outcome(&self, condition: &TokenStream) -> Option<bool> {
        self.conditions.iter().find(|(known, _)| known.to_string() == condition.to_string()).map(|(_, holds)| *holds)
    }

    pub fn has(&self, parameter: &Parameter) -> bool {
        conditions(parameter).all(|condition| self.outcome(&condition) == Some(true))
    }

    /// The function's own `#[cfg]`s, and those that choose this configuration.
    pub fn cfgs(&self, plan: &Plan) -> TokenStream {
        let own = plan.function.attributes.iter().filter(|attribute| attribute.path().is_ident("cfg"));
        let choose = |(condition, holds): &(TokenStream, bool)| {
            if *holds { quote!(#[cfg(#condition)]) } else { quote!(#[cfg(not(#condition))]) }
        };
        let choices = self.conditions.iter().map(choose);
        quote!(#(#own)* #(#choices)*)
    }
}

fn conditions(parameter: &Parameter) -> impl Iterator<Item = TokenStream> {
    parameter.cfgs.iter().filter_map(|cfg| Some(cfg.meta.require_list().ok()?.tokens.clone()))
}
