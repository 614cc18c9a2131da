//! Terminal and HTML views of a result.
