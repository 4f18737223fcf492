//! Lists the public items in a crate's rustdoc JSON, whose path is the argument.

use anyhow::Context;

fn main() -> anyhow::Result<()> {
    let path = std::env::args().nth(1).context("usage: api-lister RUSTDOC_JSON")?;
    print!("{}", public_api::Builder::from_rustdoc_json(path).omit_blanket_impls(true).build()?);
    Ok(())
}
