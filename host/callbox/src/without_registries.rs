//! Stands in for `callbox-registry` in a build without the `registries` feature.

use callbox_core::registry::{Provenance, Reference, Registries, Signers};
use callbox_core::{Halt, Options};

pub struct OciRegistries;

impl Registries for OciRegistries {
    fn resolve(&self, _: &Reference, _: &Options) -> Result<String, Halt> {
        Err(left_out())
    }

    fn pull(
        &self,
        _: &Reference,
        _: &[Signers<'_>],
        _: u64,
        _: &Options,
    ) -> Result<Option<(Provenance, Vec<u8>)>, Halt> {
        Err(left_out())
    }

    fn verify(&self, _: &Provenance, _: &[Signers<'_>], _: &Options) -> Result<(), Halt> {
        Err(left_out())
    }
}

fn left_out() -> Halt {
    Halt::fault("this program was built without callbox's `registries` feature")
}
