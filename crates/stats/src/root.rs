//! The point where a rising function crosses zero.

/// The positive `x` where the rising function `f` crosses zero, searched outwards from `guess`.
///
/// `tolerance` is relative. The result is 0 or infinity when no finite positive number is a root.
/// It lies on the side where `f(x) ≥ 0`, so a step function gives the first step that reaches zero.
pub fn positive(mut f: impl FnMut(f64) -> f64, guess: f64, tolerance: f64) -> f64 {
    let mut near = (guess, f(guess));
    let mut factor: f64 = if near.1 < 0.0 { 1.25 } else { 0.8 };
    let far = loop {
        let x = (near.0 * factor).clamp(f64::MIN_POSITIVE, f64::MAX);
        if x == near.0 {
            return if factor > 1.0 { f64::INFINITY } else { 0.0 };
        }
        let value = f(x);
        if value.is_nan() {
            return f64::NAN;
        }
        if (value < 0.0) != (near.1 < 0.0) {
            break (x, value);
        }
        near = (x, value);
        factor *= factor;
    };
    let (mut low, mut high) = if near.1 < 0.0 { (near, far) } else { (far, near) };
    // False position with the Illinois rule. Every fourth step bisects, which bounds the worst case.
    let mut moved_low = None;
    for step in 1.. {
        if high.0 - low.0 <= tolerance.max(4.0 * f64::EPSILON) * high.0 {
            break;
        }
        let margin = 0.4 * tolerance * high.0;
        let secant = low.0 + (high.0 - low.0) * (low.1 / (low.1 - high.1));
        let x = if step % 4 == 0 || high.0 > 4.0 * low.0 || !secant.is_finite() {
            low.0.sqrt() * high.0.sqrt()
        } else {
            secant.clamp(low.0 + margin, high.0 - margin)
        };
        let x = if low.0 < x && x < high.0 { x } else { low.0 + 0.5 * (high.0 - low.0) };
        let value = f(x);
        let (moved, kept) = if value < 0.0 { (&mut low, &mut high) } else { (&mut high, &mut low) };
        *moved = (x, value);
        if moved_low.replace(value < 0.0) == Some(value < 0.0) {
            kept.1 *= 0.5;
        }
    }
    high.0
}
