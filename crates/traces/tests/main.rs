//! Tests of the readers, writers and views.

mod parsers;
mod support;
mod writers;
