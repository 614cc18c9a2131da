//! Moving power sums to another pivot.

/// Turns Σxᵖ, for each p from 0, into Σ(x + shift)ᵖ. `add_shifted(a, b)` gives a + shift · b.
///
/// The rounds build up the binomial expansion as Pascal's triangle does.
#[inline(always)]
pub fn shift_sums<T: Copy>(sums: &mut [T], add_shifted: impl Fn(T, T) -> T) {
    for lowest in 1..sums.len() {
        for power in (lowest..sums.len()).rev() {
            sums[power] = add_shifted(sums[power], sums[power - 1]);
        }
    }
}
