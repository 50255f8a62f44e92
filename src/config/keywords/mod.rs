//! Every keyword. The reference in `docs/configuration.md` is made from these tables.

mod access;
mod bridges;
mod broker;
mod listeners;
mod process;
mod unsupported;

use super::keyword::Section;

pub(super) fn sections() -> impl Iterator<Item = &'static Section> {
    let tables = [
        listeners::SECTIONS,
        access::SECTIONS,
        process::SECTIONS,
        broker::SECTIONS,
        bridges::SECTIONS,
        unsupported::SECTIONS,
    ];
    tables.into_iter().flatten()
}
