//! Terminal and HTML views of a result.
//!
//! A result implements [`View`] by building a [`Document`] of [`Section`]s, which hold text,
//! [`Table`]s and [`Figure`]s. The document renders to plain text and to one self-contained page.
//! All text is taken literally in both, so a view may pass on whatever a user's files hold.

mod document;
mod encode;
mod figure;
pub mod number;
mod outline;
mod page;
mod terminal;
mod views;

pub use document::{Cell, Document, Section, Table, Tone, visible};
pub use figure::{Axis, Colour, Figure, HeatMap, Positions, Series};

/// A result that can be shown.
pub trait View {
    /// What the reader should be told.
    fn document(&self) -> Document<'_>;
}
